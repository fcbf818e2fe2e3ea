# From the repository's root: docker build -f deploy/Dockerfile -t bitshard:0.2.0 .

FROM docker.io/library/rust:1.95-bookworm AS build
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --profile "$PROFILE" --root /out \
 && strip /out/bin/bitshard \
 && mkdir /out/data

# This base image has the C library, time zones and CA certificates, but no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /out/bin/bitshard /usr/local/bin/bitshard
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
WORKDIR /data
# gRPC, the Redis protocol, the HTTP port, and a node's port.
EXPOSE 50051 6379 9090 7000
ENTRYPOINT ["/usr/local/bin/bitshard"]
CMD ["--help"]

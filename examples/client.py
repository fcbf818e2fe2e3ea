"""A tour of the gRPC API. With `bitshard up` running, and grpcio-tools installed: python client.py [HOST:PORT]."""

import sys
import uuid
from pathlib import Path

import grpc

# The contracts are compiled on the fly here. A real program would generate them once, with grpc_tools.protoc.
sys.path.append(str(Path(__file__).resolve().parents[1] / "proto" / "protos"))
bits, keys, queries = (grpc.protos(f"bitshard/v1/{name}.proto") for name in ("bits", "keys", "queries"))
services = grpc.services("bitshard/v1/bitmaps.proto")


def main(address: str) -> None:
    client = services.BitmapsStub(grpc.insecure_channel(address))
    monday, tuesday, either, seats = (f"example:{name}" for name in ("monday", "tuesday", "either", "seats"))
    client.Delete(keys.DeleteRequest(keys=[monday, tuesday, either, seats]))

    client.SetBits(bits.SetBitsRequest(key=monday, offsets=[7, 42, 4_000_000_000], value=True))
    client.SetBit(bits.SetBitRequest(key=tuesday, offset=42, value=True))

    # The keys may be on any shards.
    client.BitOp(bits.BitOpRequest(op=bits.OPERATOR_OR, destination=either, sources=[monday, tuesday]))
    print("came on either day:", client.BitCount(bits.BitCountRequest(key=either), timeout=10).count)

    for page in client.QueryList(queries.QueryListRequest(expression=f"{monday} & ~{tuesday}")):
        print("did not come back:", list(page.offsets))

    # With an id, a retry gets the first reply and not a second seat.
    claim = bits.ClaimRequest(key=seats, request_id=str(uuid.uuid4()))
    first, retry = client.Claim(claim), client.Claim(claim)
    print(f"seat: {list(first.offsets)}, and on a retry: {list(retry.offsets)}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:50051")

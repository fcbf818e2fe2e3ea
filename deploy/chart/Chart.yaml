apiVersion: v2
name: bitshard
description: A sharded, replicated bitmap store that speaks gRPC and the Redis protocol.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"

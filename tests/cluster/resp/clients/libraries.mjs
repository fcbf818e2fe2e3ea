// Drives a router on the given port with ioredis, node-redis and libraries that are built on them, in their default
// settings.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import BloomFilter from "bloomfilter-redis";
import Redis from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { createClient, createCluster } from "redis";

const port = Number(process.argv[2]);

const io = new Redis({ host: "127.0.0.1", port, db: 1 });
io.on("error", assert.ifError);
assert.deepEqual(await io.multi().setbit("a", 7, 1).setbit("b", 15, 1).exec(), [[null, 0], [null, 0]]);
assert.deepEqual(await io.pipeline().bitop("OR", "c", "a", "b").bitcount("c").exec(), [[null, 2], [null, 2]]);
assert.deepEqual(await io.getBuffer("c"), Buffer.from([1, 1]));
assert.deepEqual((await io.scanStream().toArray()).flat().sort(), ["a", "b", "c"]);
assert.equal(await io.call("BITQUERY", "COUNT", "c & ~a"), 1);
assert.equal(await io.incrby("visits", 2), 2);
await assert.rejects(io.lpush("a", 1), /unknown command .* no lists/);
await io.quit();
console.log("ioredis");

const node = await createClient({ url: `redis://127.0.0.1:${port}/1` }).on("error", assert.ifError).connect();
assert.equal(await node.bitCount("c"), 2);
assert.deepEqual(await node.multi().setBit("d", 0, 1).bitOp("XOR", "e", ["c", "d"]).exec(), [0, 2]);
assert.deepEqual(await node.bitField("e", [{ operation: "INCRBY", encoding: "u8", offset: 0, increment: 1 }]), [130]);
assert.equal(await node.get("none"), null);
assert.equal((await node.sendCommand(["BITREPORT", "OVERLAP", "2", "a", "c"])).jaccard, 0.5);
await node.close();
console.log("node-redis");

const cluster = new Redis.Cluster([{ host: "127.0.0.1", port }]).on("error", assert.ifError);
assert.deepEqual(await cluster.multi().setbit("a", 7, 1).bitcount("a").exec(), [[null, 0], [null, 1]]);
assert.deepEqual(await cluster.pipeline().setbit("b", 15, 1).bitcount("a").exec(), [[null, 0], [null, 1]]);
assert.equal(await cluster.bitop("OR", "c", "a", "b"), 2);
assert.equal(await cluster.call("BITQUERY", "COUNT", "c & ~a"), 1);
console.log("ioredis, in cluster mode");

const limiter = new RateLimiterRedis({ storeClient: cluster, points: 5, duration: 3600 });
const attempts = await Promise.allSettled(Array.from({ length: 20 }, () => limiter.consume("ann")));
assert.equal(attempts.filter(({ status }) => status === "fulfilled").length, 5);
assert.equal((await limiter.get("ann")).consumedPoints, 20);
await cluster.quit();
console.log("rate-limiter-flexible");

const nodes = await createCluster({ rootNodes: [{ url: `redis://127.0.0.1:${port}` }] }).on("error", assert.ifError).connect();
assert.equal(await nodes.bitOp("AND", "d", ["a", "c"]), 2);
await nodes.close();
console.log("node-redis, in cluster mode");

// This package is written for the old node-redis that it brings along.
const old = createRequire(import.meta.resolve("bloomfilter-redis"))("redis").createClient(port, "127.0.0.1");
const filter = new BloomFilter({ redisSize: 1, hashesNum: 8, redisKey: "seen", redisClient: old });
await filter.init();
await filter.add("ann");
assert.deepEqual([await filter.contains("ann"), await filter.contains("bob")], [true, false]);
old.quit();
console.log("bloomfilter-redis");

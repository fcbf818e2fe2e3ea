// Drives a router on the given port with ioredis and node-redis, in their default settings.

import assert from "node:assert/strict";
import Redis from "ioredis";
import { createClient } from "redis";

const port = Number(process.argv[2]);

const io = new Redis({ host: "127.0.0.1", port, db: 1 });
io.on("error", assert.ifError);
assert.deepEqual(await io.multi().setbit("a", 7, 1).setbit("b", 15, 1).exec(), [[null, 0], [null, 0]]);
assert.deepEqual(await io.pipeline().bitop("OR", "c", "a", "b").bitcount("c").exec(), [[null, 2], [null, 2]]);
assert.deepEqual(await io.getBuffer("c"), Buffer.from([1, 1]));
assert.deepEqual((await io.scanStream().toArray()).flat().sort(), ["a", "b", "c"]);
assert.equal(await io.call("BITQUERY", "COUNT", "c & ~a"), 1);
assert.equal(await io.incrby("visits", 2), 2);
await assert.rejects(io.lpush("a", 1), /unknown command/);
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

//! Redis's commands for the features that bitshard lacks, so that the error can name the feature.

/// Each feature with its commands.
const FEATURES: &[(&str, &str)] = &[
    (
        "lists",
        "blmove blmpop blpop brpop brpoplpush lindex linsert llen lmove lmpop lpop lpos lpush lpushx lrange lrem lset ltrim \
         rpop rpoplpush rpush rpushx",
    ),
    (
        "hashes",
        "hdel hexists hexpire hexpireat hexpiretime hget hgetall hgetdel hgetex hincrby hincrbyfloat hkeys hlen hmget hmset \
         hpersist hpexpire hpexpireat hpexpiretime hpttl hrandfield hscan hset hsetex hsetnx hstrlen httl hvals",
    ),
    (
        "sets",
        "sadd scard sdiff sdiffstore sinter sintercard sinterstore sismember smembers smismember smove spop srandmember srem \
         sscan sunion sunionstore",
    ),
    (
        "sorted sets",
        "bzmpop bzpopmax bzpopmin zadd zcard zcount zdiff zdiffstore zincrby zinter zintercard zinterstore zlexcount zmpop \
         zmscore zpopmax zpopmin zrandmember zrange zrangebylex zrangebyscore zrangestore zrank zrem zremrangebylex \
         zremrangebyrank zremrangebyscore zrevrange zrevrangebylex zrevrangebyscore zrevrank zscan zscore zunion zunionstore",
    ),
    ("lists or sets to sort", "sort sort_ro"),
    (
        "streams",
        "xack xackdel xadd xautoclaim xcfgset xclaim xdel xdelex xgroup xidmprecord xinfo xlen xnack xpending xrange xread \
         xreadgroup xrevrange xsetid xtrim",
    ),
    (
        "geospatial indexes",
        "geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch geosearchstore",
    ),
    ("HyperLogLogs", "pfadd pfcount pfdebug pfmerge pfselftest"),
    (
        "arrays",
        "arcount ardel ardelrange arget argetrange argrep arinfo arinsert arlastitems arlen armget armset arnext arop arring \
         arscan arseek arset",
    ),
    ("vector sets", "vadd vcard vdim vemb vgetattr vinfo vismember vlinks vrandmember vrange vrem vsetattr vsim"),
    ("pub/sub", "psubscribe publish pubsub punsubscribe spublish ssubscribe subscribe sunsubscribe unsubscribe"),
    ("functions", "fcall fcall_ro"),
];

/// Returns the feature that a command of Redis's belongs to, if bitshard lacks that.
pub fn feature_of(command: &[u8]) -> Option<&'static str> {
    let has_it = |commands: &str| commands.split(' ').any(|name| command.eq_ignore_ascii_case(name.as_bytes()));
    FEATURES.iter().find(|(_, commands)| has_it(commands)).map(|(feature, _)| *feature)
}

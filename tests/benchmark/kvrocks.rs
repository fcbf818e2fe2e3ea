//! The dense month in Kvrocks, which also keeps bitmaps on disk. It has its default settings.

use bitshard_tests::{Folder, Launch, Process, Resp, Value, free_port, memory_bytes, wait_until};
use tokio::time::sleep;

use crate::{
    days::{DENSE, Days, union_by_bitop},
    pair::SETTLING,
    table::{heading, mb, median, ms, row, timed},
};

/// How many bytes one BITFIELD writes.
const STEP_BYTES: usize = 64 << 10;

pub async fn run() {
    let (month, data, port) = (Days::month(DENSE), Folder::new(), free_port().to_string());
    let (flags, address) =
        (["--bind", "127.0.0.1", "--port", &port, "--dir", &data.join("")], format!("127.0.0.1:{port}"));
    let mut kvrocks = Process::spawn(&data, "kvrocks", flags, Launch::default().program("kvrocks"));
    let connect = async || {
        let answers = async || Resp::try_connect(&address).await?.try_run("PING").await;
        wait_until("Kvrocks to answer", async || answers().await.is_ok_and(|reply| !matches!(reply, Value::Error(_))))
            .await;
        Resp::connect(&address).await
    };
    let mut client = connect().await;
    heading(&["Dense month", "Kvrocks"]);
    row(&["Loading by BITFIELD", &ms(timed(load(&mut client, &month)).await.1)]);
    sleep(SETTLING).await;
    let (mut times, expected) = (Vec::new(), month.union_count());
    for _ in 0..5 {
        let (count, time) = timed(union_by_bitop(&mut client, &month.keys)).await;
        assert_eq!(count, expected);
        times.push(time);
    }
    row(&["BITOP OR + BITCOUNT", &ms(median(&times))]);
    row(&["Anonymous memory afterwards", &mb(memory_bytes(kvrocks.pid(), "RssAnon"))]);
    kvrocks.kill();
    let restart = async {
        kvrocks.start();
        connect().await.run(&format!("GETBIT {} 0", month.keys[0])).await.int()
    };
    row(&["Restart after kill -9", &ms(timed(restart).await.1)]);
}

/// Its BITOP refuses the strings that SET makes.
async fn load(client: &mut Resp, days: &Days) {
    for (key, value) in days.keys.iter().zip(&days.values) {
        for (step, bytes) in value.chunks(STEP_BYTES).enumerate() {
            let mut command = vec!["BITFIELD".to_owned(), key.clone()];
            for (word, at) in bytes.as_chunks().0.iter().zip(step * STEP_BYTES / 8..) {
                command.extend([
                    "SET".into(),
                    "i64".into(),
                    (at * 64).to_string(),
                    i64::from_be_bytes(*word).to_string(),
                ]);
            }
            assert_eq!(client.call(&command).await.array().len(), bytes.len() / 8);
        }
    }
}

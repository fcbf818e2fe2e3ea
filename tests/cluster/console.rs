//! Who the console answers, by plain HTTP requests. `tests/python/test_console.py` uses its pages in a browser.

use bitshard_tests::{Certificates, Cluster, Folder, Launch, Router, Value, free_port};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const STORE: &str = "expression=a&destination=stored";
const OWN: &str = "Sec-Fetch-Site: same-origin";

struct Answer {
    status: u16,
    /// The headers and the body.
    text: String,
}

impl Answer {
    fn header(&self, name: &str) -> &str {
        self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }
}

/// `request` is a method and a path. The Host is the address unless a header says otherwise.
async fn ask(address: &str, request: &str, headers: &[&str], form: &str) -> Answer {
    let mut lines = vec![format!("{request} HTTP/1.1"), format!("Content-Length: {}", form.len())];
    lines.extend(headers.iter().map(|header| header.to_string()));
    lines.extend(headers.iter().all(|header| !header.starts_with("Host")).then(|| format!("Host: {address}")));
    let (mut stream, mut text) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("{}\r\n\r\n{form}", lines.join("\r\n")).as_bytes()).await.unwrap();
    stream.read_to_string(&mut text).await.unwrap();
    Answer { status: text[9..12].parse().unwrap(), text }
}

async fn up(launch: Launch) -> (Router, String) {
    let router = Router::up(&Folder::new(), launch).await;
    let address = router.http.0.clone();
    (router, address)
}

#[tokio::test]
async fn without_tokens_only_the_consoles_own_names_are_answered() {
    let (_router, at) = up(Launch::default().flags(["--console-host", "bits.example"])).await;
    for (host, status) in [
        ("LOCALHOST:1", 200),
        ("[::1]", 200),
        ("bits.example", 200),
        ("other.example", 421),
        ("localhost.other.example", 421),
        ("192.0.2.1", 421),
        ("other.example@localhost", 400),
    ] {
        let host = format!("Host: {host}");
        let answer = ask(&at, "GET /keys", &[&host], "").await;
        assert_eq!(answer.status, status, "{host}");
        assert!(answer.header("content-security-policy").starts_with("default-src 'none'"));
        for path in ["GET /metrics", "GET /readyz"] {
            assert_eq!(ask(&at, path, &[&host], "").await.status, 200);
        }
    }
}

#[tokio::test]
async fn only_a_form_of_the_consoles_own_writes() {
    let (router, at) = up(Launch::default()).await;
    let mut client = router.resp().await;
    client.run("SETBIT a 1 1").await;
    let own_origin = format!("Origin: http://{at}");
    for forged in [
        &[][..],
        &["Origin: null"],
        &["Origin: http://other.example"],
        &["Origin: http://127.0.0.1:1"],
        &["Sec-Fetch-Site: same-site", &own_origin],
    ] {
        for path in ["POST /query", "POST /demo"] {
            assert_eq!(ask(&at, path, forged, STORE).await.status, 403, "{forged:?}");
        }
    }
    for path in [format!("GET /query?{STORE}&replace=on"), "GET /demo".into(), "PUT /query".into()] {
        ask(&at, &path, &[OWN], "").await;
    }
    assert_eq!(client.run("DBSIZE").await, Value::Int(1));
    for (destination, status) in [("image", 403), ("document", 200)] {
        let headers = ["Sec-Fetch-Site: cross-site", &format!("Sec-Fetch-Dest: {destination}")];
        assert_eq!(ask(&at, "GET /keys", &headers, "").await.status, status);
    }
    assert_eq!(ask(&at, "POST /query", &[&own_origin], STORE).await.header("location"), "/keys/key?key=stored");
    assert_eq!(client.run("BITCOUNT stored").await, Value::Int(1));
}

#[tokio::test]
async fn every_page_needs_a_token_and_a_write_needs_the_write_token() {
    let (router, at) =
        up(Launch::default().env("BITSHARD_READ_TOKEN", "reader").env("BITSHARD_WRITE_TOKEN", "writer")).await;
    let mut client = router.resp().await;
    client.run_all(["AUTH writer", "SETBIT a 1 1", "SETBIT secret-key 1 1"]).await;
    let sign_in = async |form: &str| ask(&at, "POST /sign-in", &[OWN], form).await;
    assert_eq!(sign_in("token=reade").await.status, 401);
    for (next, location) in
        [("/keys%3Fdb=1", "/keys?db=1"), ("//other.example", "/"), ("/%5Cother", "/"), ("/a%0D%0Ab", "/")]
    {
        assert_eq!(sign_in(&format!("token=reader&next={next}")).await.header("location"), location);
    }
    let reader = format!("Cookie: {}", sign_in("token=reader").await.header("set-cookie").split(';').next().unwrap());
    let forged = format!("{reader}A");
    for path in [
        "/",
        "/reports/count.csv?expression=a&by=*",
        "/query/members.csv?expression=a",
        "/suggestions",
        "/keys",
        "/cluster",
    ] {
        for headers in [&[][..], &[&*forged], &["Authorization: Bearer guess"]] {
            let answer = ask(&at, &format!("GET {path}"), headers, "").await;
            assert!(answer.status == 401 && !answer.text.contains("secret-key"), "{path}");
        }
        assert_eq!(ask(&at, &format!("GET {path}"), &[&reader], "").await.status, 200, "{path}");
    }
    for path in ["POST /query", "POST /demo"] {
        assert_eq!(ask(&at, path, &[OWN, &reader], STORE).await.status, 403);
    }
    assert_eq!(client.run("DBSIZE").await, Value::Int(2));
    assert_eq!(ask(&at, "POST /query", &[OWN, "Authorization: Bearer writer"], STORE).await.status, 303);
}

#[tokio::test]
async fn with_tls_the_console_refuses_plain_text_and_the_probes_do_not() {
    let certificates = Certificates::generate();
    let flags = ["--tls-cert", &certificates.certificate, "--tls-key", &certificates.key];
    let mut router = Router::up(&Folder::new(), Launch::default().flags(flags)).await;
    let answer = ask(&router.http.0, "GET /keys?db=1", &[], "").await;
    assert_eq!(answer.header("location"), format!("https://{}/keys?db=1", router.http.0));
    router.ready().await;
}

#[tokio::test]
async fn a_router_has_no_console_unless_it_is_given_one() {
    let (mut cluster, own) = (Cluster::start(1, 1).await, format!("127.0.0.1:{}", free_port()));
    cluster.add_router_with(Launch::default().flags(["--console", &own])).await;
    for router in &cluster.routers {
        assert_eq!(ask(&router.http.0, "GET /keys", &[], "").await.status, 404);
    }
    assert!(ask(&own, "GET /cluster", &[], "").await.text.contains("The cluster is healthy"));
    assert_eq!(ask(&own, "GET /metrics", &[], "").await.status, 404);
}

#[tokio::test]
async fn no_value_of_a_field_stops_the_router() {
    let (router, at) = up(Launch::default()).await;
    let keys = [
        "SETBIT d:2026-03-01 1 1",
        "SETBIT c:a 1 1",
        "SETBIT c:b 4294967295 1",
        "BITNUM SET n 1 -5",
        "BITDICT ASSIGN u x",
    ];
    router.resp().await.run_all(keys).await;
    let huge = ask(&at, "GET /reports/retention?pattern=d:%25F&period=day&from=2025-06-01", &[], "").await;
    assert!(
        huge.text.contains("too large to draw") && huge.text.contains("The CSV has all") && huge.text.len() < 2 << 20
    );
    let reports = "actives retention funnel overlap lifecycle frequency experiment stats top count".split(' ');
    let pages = ["query", "query/members.csv", "suggestions", "keys", "keys/key", "keys/user"].map(String::from);
    let pages = Vec::from_iter(reports.map(|name| format!("reports/{name}")).chain(pages));
    let names = "pattern steps steps sets sets variants variants conversion expression key from to period filter by limit \
                 count percentiles weights confidence window-days dictionary start word search after user is db";
    let (names, mut random) = (Vec::from_iter(names.split(' ')), fastrand::Rng::with_seed(1));
    let values = "d:%25F c:b c:* n u 0 1 -1 1e999 NaN 99999999999999999999 0000-01-01 9999-12-31 2026-03-01 month --help \
                  %FF %00 é%0A( %25 offset";
    let values = Vec::from_iter(values.split(' '));
    for _ in 0..1500 {
        let fields = Vec::from_iter(
            (0..random.usize(..9))
                .map(|_| format!("{}={}", random.choice(&names).unwrap(), random.choice(&values).unwrap())),
        );
        let request = format!("GET /{}?{}", random.choice(&pages).unwrap(), fields.join("&").replace('é', "%C3%A9"));
        assert!(matches!(ask(&at, &request, &[], "").await.status, 200 | 400), "{request}");
    }
}

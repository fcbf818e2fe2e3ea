//! Turning TLS on and off beside the first release, which knows no modes.

use bitshard_tests::Certificates;

use super::modes::{in_mode, roll_through};

#[tokio::test]
#[ignore = "needs the first release: run tests/checks/upgrade"]
async fn prefer_leads_from_the_first_release_without_tls_to_the_first_release_with_it_and_back() {
    let certificates = Certificates::generate();
    let program = std::env::var("FIRST_RELEASE").expect("run tests/checks/upgrade") + "/bitshard";
    let old = |mode| in_mode(mode, &certificates).program(&program);
    let prefer = in_mode("prefer", &certificates).env("BITSHARD_MAX_FEATURE_LEVEL", 1);
    roll_through(&[old("off"), prefer.clone(), old("require"), prefer, old("off")]).await;
}

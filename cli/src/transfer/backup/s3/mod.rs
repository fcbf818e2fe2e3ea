//! Objects in S3, or in a store that speaks its protocol. Settings and credentials come from the `AWS_…` variables.

mod download;
mod upload;

use std::{fmt, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use bitshard_cluster::tls;
use bitshard_query::printable;
use object_store::{
    ClientConfigKey, ObjectStoreExt,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting},
    list::{PaginatedListOptions, PaginatedListStore},
    path::Path,
};

pub use self::{
    download::Download,
    upload::{Upload, part_size},
};

/// How long one request may take, unless `AWS_TIMEOUT` says. The library's 30 s are too few for a part on a slow link.
const TIMEOUT: &str = "2m";

/// An object or a prefix, with the way to its bucket.
#[derive(Clone)]
pub struct Url {
    store: Arc<AmazonS3>,
    bucket: String,
    path: Path,
}

impl Url {
    pub async fn new(bucket: &str, key: &str) -> Result<Self> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        ensure!(
            bucket.starts_with(char::is_alphanumeric) && bucket.bytes().all(is_allowed),
            "an S3 URL is s3://BUCKET/KEY, and a bucket's name has only letters, digits, dots, hyphens and underscores"
        );
        let path = Path::parse(key).map_err(|error| anyhow!("the S3 key cannot be used: {error}"))?;
        let store = connect(bucket).await.with_context(|| format!("cannot use the bucket {bucket}"))?;
        Ok(Self { store: Arc::new(store), bucket: bucket.to_owned(), path })
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: self.path.clone().join(name), ..self.clone() }
    }

    /// Lists the objects directly under this prefix.
    pub async fn names_starting_with(&self, start: &str) -> Result<Vec<String>> {
        let (prefix, mut names, mut page_token) = (self.join(start).path, Vec::new(), None);
        loop {
            let options = PaginatedListOptions { delimiter: Some("/".into()), page_token, ..Default::default() };
            let page = self.store.list_paginated(Some(prefix.as_ref()), options).await.map_err(explain)?;
            names.extend(page.result.objects.iter().filter_map(|object| object.location.filename().map(str::to_owned)));
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(names);
            }
        }
    }

    pub async fn delete(&self) -> Result<()> {
        self.store.delete(&self.path).await.map_err(explain)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.path)
    }
}

async fn connect(bucket: &str) -> Result<AmazonS3> {
    // The HTTP client takes the process's provider. This fails only if there is one already.
    let _ = Arc::unwrap_or_clone(tls::cryptography()).install_default();
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    // A Kubernetes Secret that was made from a file often ends in a line break.
    for setting in [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token, Setting::Region] {
        if let Some(value) = builder.get_config_value(&setting) {
            builder = builder.with_config(setting, value.trim());
        }
    }
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Setting::Client(ClientConfigKey::Timeout), TIMEOUT);
    }
    if let Some(endpoint) = [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(|at| builder.get_config_value(at))
    {
        let is_plain = endpoint.starts_with("http://");
        ensure!(is_plain || endpoint.starts_with("https://"), "AWS_ENDPOINT_URL must begin with https:// or http://");
        // As in AWS's own tools, naming a plain endpoint is enough to allow it.
        if is_plain && std::env::var_os("AWS_ALLOW_HTTP").is_none() {
            builder = builder.with_allow_http(true);
        }
    }
    let store = builder.build().map_err(explain)?;
    let missing = "found no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this host a role";
    store.credentials().get_credential().await.map_err(explain).context(missing)?;
    Ok(store)
}

/// The library's error repeats most of its causes, but leaves out the last, which is the one that matters. If the
/// server has answered, the error ends in the server's XML.
fn explain(error: object_store::Error) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let (text, cause) = (error.to_string(), error.root_cause().to_string());
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let text = match (element("Code"), element("Message")) {
        (Some(code), Some(message)) => format!("the server answered {code}: {message}"),
        _ if text.contains(&cause) => text.clone(),
        _ => format!("{text}: {cause}"),
    };
    anyhow!(printable(text.trim_start_matches("Generic S3 error: ")))
}

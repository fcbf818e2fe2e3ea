//! The cluster secret and the certificates, loaded from their flags and kept up with their files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bitshard_cluster::{
    Credentials, Environment, Live, Security,
    tls::{Membership, Mode, MutualTls},
};
use bitshard_core::UnixMs;
use bitshard_router::frontend::{Acceptors, Tls};
use tokio_rustls::rustls::pki_types::{InvalidDnsNameError, ServerName};

use super::{input::Input, reload::follow};

/// How nodes, routers and `bitshard cluster` know each other.
#[derive(clap::Args, Clone)]
pub struct SecurityArgs {
    /// A file of cluster secrets, one a line, of which a peer must share one; or put them in BITSHARD_CLUSTER_SECRET
    #[arg(long, value_name = "FILE", help_heading = "Cluster security")]
    cluster_secret_file: Option<PathBuf>,
    /// The PEM certificate chain for mutual TLS inside the cluster
    #[arg(long, value_name = "FILE", requires_all = ["cluster_tls_key", "cluster_tls_ca"])]
    #[arg(help_heading = "Cluster security")]
    cluster_tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, value_name = "FILE", requires = "cluster_tls_cert", help_heading = "Cluster security")]
    cluster_tls_key: Option<PathBuf>,
    /// The PEM authorities whose certificates admit to the cluster
    #[arg(long, value_name = "FILE", requires = "cluster_tls_cert", help_heading = "Cluster security")]
    cluster_tls_ca: Option<PathBuf>,
    /// The name to expect in nodes' certificates, if not the host that was dialled
    #[arg(long, value_name = "NAME", requires = "cluster_tls_cert", value_parser = server_name)]
    #[arg(help_heading = "Cluster security")]
    cluster_tls_server_name: Option<ServerName<'static>>,
    /// How far to insist on mutual TLS; the first two are for turning it on or off in a serving cluster
    #[arg(long, value_name = "MODE", default_value = "require", requires = "cluster_tls_cert")]
    #[arg(help_heading = "Cluster security")]
    cluster_tls_mode: ModeArg,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum ModeArg {
    /// Serve plain text and TLS, and dial in plain text
    Accept,
    /// Serve plain text and TLS, and dial with TLS unless the node has none
    Prefer,
    /// Serve and dial with TLS only
    Require,
}

fn server_name(text: &str) -> Result<ServerName<'static>, InvalidDnsNameError> {
    text.to_owned().try_into()
}

impl SecurityArgs {
    /// The result follows its files for as long as the process runs.
    pub fn load(&self) -> Result<Security> {
        Ok(Security { secrets: self.secrets()?, tls: self.mutual_tls()? })
    }

    fn secrets(&self) -> Result<Option<Live<Credentials>>> {
        let input = Input::of_credentials("BITSHARD_CLUSTER_SECRET", self.cluster_secret_file.as_deref())?;
        input.map(|input| live([input], |[input]| input.credentials(), |_, _| Ok(()))).transpose()
    }

    fn mutual_tls(&self) -> Result<Option<MutualTls>> {
        let (Some(chain), Some(key), Some(ca)) = (&self.cluster_tls_cert, &self.cluster_tls_key, &self.cluster_tls_ca)
        else {
            return Ok(None);
        };
        let membership = live(
            [Input::of_pem(chain)?, Input::of_pem(key)?, Input::of_pem(ca)?],
            |[chain, key, ca]| {
                let membership = Membership::new(chain.identity(key)?, ca.certificates()?);
                membership.with_context(|| format!("cannot use {}", ca.origin))
            },
            |membership, now| Ok(membership.check_admitted(now)?),
        )?;
        let mode = match self.cluster_tls_mode {
            ModeArg::Accept => Mode::Accept,
            ModeArg::Prefer => Mode::Prefer,
            ModeArg::Require => Mode::Require,
        };
        Ok(Some(MutualTls { membership, mode, server_name: self.cluster_tls_server_name.clone() }))
    }
}

/// Loads what a router shows its clients. The result follows its files for as long as the process runs.
pub fn identity(chain: &Path, key: &Path) -> Result<Tls> {
    let acceptors = live(
        [Input::of_pem(chain)?, Input::of_pem(key)?],
        |[chain, key]| Ok(Acceptors::new(&chain.identity(key)?)?),
        |acceptors, now| {
            ensure!(acceptors.expires > now, "the certificate has expired");
            Ok(())
        },
    )?;
    Ok(Tls { acceptors, is_optional: false })
}

/// Returns a value that follows its inputs. A later value must also pass `vet`, so that one which works is not given up
/// for one which would fail every handshake.
fn live<T: Send + Sync + 'static, const N: usize>(
    inputs: [Input; N],
    parse: fn(&[Input; N]) -> Result<T>,
    vet: fn(&T, UnixMs) -> Result<()>,
) -> Result<Live<T>> {
    let live = Live::new(parse(&inputs)?);
    let (followed, clock) = (live.clone(), Environment::system().clock);
    follow(inputs, move |inputs| {
        let value = parse(inputs)?;
        vet(&value, clock.now()).with_context(|| format!("cannot use {}", inputs[0].origin))?;
        followed.set(value);
        Ok(())
    })?;
    Ok(live)
}

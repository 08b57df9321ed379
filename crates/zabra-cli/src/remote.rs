//! The options that say which ensemble a command is for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use zabra::{Admin, Client};

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Remote {
    /// The members to connect to
    #[arg(
        long,
        short,
        global = true,
        env = "ZABRA_SERVER",
        value_name = "HOSTS",
        default_value = "127.0.0.1:2181"
    )]
    pub(crate) server: String,
    /// Authenticate with the digest scheme
    #[arg(long, global = true, env = "ZABRA_AUTH", hide_env_values = true, value_name = "USER:PASSWORD")]
    auth: Option<String>,
    /// The ensemble's secret, for backups and changes of members
    #[arg(long, global = true, env = "ZABRA_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// How long to keep trying to connect
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 3)]
    connect_timeout: u64,
}

impl Remote {
    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        self.connect_with_timeout(zabra::Connector::DEFAULT_SESSION_TIMEOUT).await
    }

    pub(crate) async fn connect_with_timeout(&self, session_timeout: Duration) -> anyhow::Result<Client> {
        let mut connector = Client::connector(&self.server).session_timeout(session_timeout);
        if let Some(auth) = &self.auth {
            let (user, password) = auth.split_once(':').context("--auth takes USER:PASSWORD")?;
            connector = connector.digest_auth(user, password);
        }
        Ok(connector.connect_timeout(Duration::from_secs(self.connect_timeout)).connect().await?)
    }

    pub(crate) fn onlooker(&self) -> anyhow::Result<Admin> {
        Ok(Admin::new(&self.server)?)
    }

    pub(crate) fn operator(&self) -> anyhow::Result<Admin> {
        let path = self.secret_file.as_ref();
        let path =
            path.context("this needs the ensemble's secret: give --secret-file or set ZABRA_SECRET_FILE")?;
        let secret = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(self.onlooker()?.secret(secret)?)
    }
}

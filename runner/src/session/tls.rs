//! TLS to a server, with libpq's levels of verification.

use super::{
    certificate::{self, Verifier},
    endpoint::Stream,
};
use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use rustls::{
    ClientConfig, InconsistentKeys,
    crypto::{self, CryptoProvider},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Whose signature a server's certificate must carry.
pub enum Roots {
    Any,
    System,
    File(PathBuf),
}

pub struct Policy {
    pub roots: Roots,
    pub check_name: bool,
    /// The client's certificate and key files.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Starts the handshake at once, without an SSLRequest.
    pub direct: bool,
    /// Names the host in the handshake (SNI).
    pub send_name: bool,
}

#[derive(Clone)]
pub struct Tls {
    connector: MakeRustlsConnect,
    host: String,
    direct: bool,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read certificates from {}", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM form", path.display());
    Ok(found)
}

fn identity(certificate: &Path, key: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let secret = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read a key in PEM form, without a passphrase, from {}", key.display()))?;
    let pair = CertifiedKey::new(certificates(certificate)?, provider.key_provider.load_private_key(secret)?);
    // Any other error means a certificate that rustls cannot read, such as X.509 v1. The server is its judge.
    if let Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) = pair.keys_match() {
        bail!("{} is not the key of {}", key.display(), certificate.display());
    }
    Ok(pair.into())
}

impl Tls {
    pub fn new(host: &str, policy: &Policy) -> Result<Self> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let trusted = match &policy.roots {
            Roots::Any => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::File(path) => Some(certificates(path)?),
        };
        let verifier = Verifier::new(trusted, policy.check_name, provider.signature_verification_algorithms);
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &policy.identity {
            Some((certificate, key)) => {
                builder.with_client_cert_resolver(Arc::new(identity(certificate, key, &provider)?))
            }
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = policy.send_name;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Self { connector: MakeRustlsConnect::new(config), host: host.into(), direct: policy.direct })
    }

    pub(super) async fn handshake(&self, mut stream: TcpStream) -> Result<(Stream, ChannelBinding)> {
        if !self.direct {
            let mut request = BytesMut::new();
            postgres_protocol::message::frontend::ssl_request(&mut request);
            stream.write_all(&request).await?;
            let answer = stream.read_u8().await.context("the server did not answer the request for TLS")?;
            ensure!(answer == b'S', "the server does not offer TLS");
        }
        let connect = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut self.connector.clone(), &self.host)?;
        let encrypted =
            connect.connect(stream).await.map_err(certificate::explain).context("the TLS handshake failed")?;
        let binding = encrypted.channel_binding();
        Ok((Box::new(encrypted), binding))
    }
}

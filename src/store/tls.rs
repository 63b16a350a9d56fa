//! Decides whether a store's server certificate is trusted.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::outbound::{crypto, system_roots};

/// How much of a server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Check {
    /// The connection is encrypted, but anyone on the way could be the server.
    Nothing,
    Issuer,
    IssuerAndName,
    /// Even a certificate that is itself configured has to name the host, if it names any.
    Full,
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    roots: RootCertStore,
    /// A server that shows one of the configured certificates itself, as a self-signed one does, is trusted.
    /// The handshake proves that it has the key.
    pinned: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// `ca` has PEM certificates to trust in place of the system's.
pub fn client_config(check: Check, ca: Option<&[u8]>) -> Result<ClientConfig, Error> {
    let pinned: Vec<_> = ca.into_iter().flat_map(CertificateDer::pem_slice_iter).flatten().collect();
    let mut roots =
        if ca.is_none() && check != Check::Nothing { system_roots() } else { RootCertStore::empty() };
    roots.add_parsable_certificates(pinned.iter().cloned());
    let verifier = Verifier { check, roots, pinned, algorithms: crypto().signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(Arc::new(crypto())).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.check >= Check::Issuer && !self.pinned.iter().any(|pinned| **pinned == **certificate) {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, self.algorithms.all)?;
            if self.check >= Check::IssuerAndName {
                verify_server_name(&parsed, name)?;
            }
        } else if self.check == Check::Full {
            match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
                // PostgreSQL's manual makes a certificate whose only name is in its subject, which rustls does not read.
                Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                    presented,
                    ..
                })) if presented.is_empty() => {}
                verdict => verdict?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

//! A private key that signs calls to a provider, or with which `settlehook send` stands in for one.

use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaKeyPair};

use super::public_key::{KeyType, loose_base64, pem_blocks};
use super::secret::Algorithm;

const SEED_BYTES: usize = 32;

pub enum PrivateKey {
    Rsa(RsaKeyPair),
    /// The same key for DER signatures, and for those of a JWT.
    P256 {
        der: Box<EcdsaKeyPair>,
        fixed: Box<EcdsaKeyPair>,
    },
    Ed25519(Ed25519KeyPair),
}

impl PrivateKey {
    /// Reads what `openssl genpkey` writes, a PKCS #1 RSA key, either as bare base64, or a `whsk_` key.
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(rest) = text.trim().strip_prefix("whsk_") {
            return Ed25519KeyPair::from_seed_unchecked(loose_base64(rest)?.get(..SEED_BYTES)?)
                .ok()
                .map(Self::Ed25519);
        }
        let block = pem_blocks(text).into_iter().find(|(label, _)| label.ends_with("PRIVATE KEY"));
        let der = block.map(|(_, der)| der).or_else(|| loose_base64(text))?;
        let ecdsa = |how| EcdsaKeyPair::from_pkcs8(how, &der, &SystemRandom::new()).ok().map(Box::new);
        let rsa = RsaKeyPair::from_pkcs8(&der).or_else(|_| RsaKeyPair::from_der(&der)).ok().map(Self::Rsa);
        rsa.or_else(|| Ed25519KeyPair::from_pkcs8_maybe_unchecked(&der).ok().map(Self::Ed25519)).or_else(
            || {
                let der = ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING)?;
                Some(Self::P256 { der, fixed: ecdsa(&signature::ECDSA_P256_SHA256_FIXED_SIGNING)? })
            },
        )
    }

    pub fn key_type(&self) -> KeyType {
        match self {
            Self::Rsa(_) => KeyType::Rsa,
            Self::P256 { .. } => KeyType::P256,
            Self::Ed25519(_) => KeyType::Ed25519,
        }
    }

    /// This gives `None` for RSA with SHA-1, which can be verified but not made.
    pub fn sign(&self, algorithm: Algorithm, message: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Rsa(key) => {
                let padding = match algorithm {
                    Algorithm::Sha256 => &signature::RSA_PKCS1_SHA256,
                    Algorithm::Sha384 => &signature::RSA_PKCS1_SHA384,
                    Algorithm::Sha512 => &signature::RSA_PKCS1_SHA512,
                    Algorithm::Sha1 | Algorithm::Md5 => return None,
                };
                let mut signed = vec![0; key.public().modulus_len()];
                key.sign(padding, &SystemRandom::new(), message, &mut signed).ok().map(|()| signed)
            }
            Self::P256 { der, .. } => Some(der.sign(&SystemRandom::new(), message).ok()?.as_ref().into()),
            Self::Ed25519(key) => Some(key.sign(message).as_ref().into()),
        }
    }

    pub fn sign_jwt(&self, algorithm: Algorithm, message: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::P256 { fixed, .. } => Some(fixed.sign(&SystemRandom::new(), message).ok()?.as_ref().into()),
            _ => self.sign(algorithm, message),
        }
    }
}

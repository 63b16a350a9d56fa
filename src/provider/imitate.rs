//! Wraps and signs a body as its provider would, for `settlehook send`.

use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::json;

use super::body::BodyFormat;
use super::cipher::{BLOCK_BYTES, encrypt_cbc};
use super::form;
use super::request::RawRequest;
use super::signature::general::{self, TemplateValues};
use super::signature::{
    Algorithm, Encoding, Location, Piece, PrivateKey, Scheme, SchemeKind, SigningKey, alipay, dingtalk,
    feishu, jwt, sns, twilio,
};
use super::source::Source;
use crate::domain::{Time, sha256};
use crate::json::{Item, Json, Pointer, Tree};

type Result<T> = std::result::Result<T, String>;

const JWT_LIFETIME_SECONDS: u64 = 3600;

pub struct Imitation<'a> {
    pub source: &'a Source,
    /// For a provider that signs with a private key, a key whose public half is in the source's `public_keys`.
    pub private_key: Option<&'a PrivateKey>,
    pub event_id: &'a str,
    pub now: Time,
    pub random: [u8; BLOCK_BYTES],
}

/// A request under construction, by one scheme.
struct Signing<'a> {
    imitation: &'a Imitation<'a>,
    scheme: &'a Scheme,
    request: RawRequest,
    timestamp: String,
}

impl Imitation<'_> {
    /// A made-up event as its provider encodes it.
    pub fn encode(&self, event: &Json) -> Bytes {
        if self.source.schemes.iter().any(|scheme| scheme.kind == SchemeKind::Twilio) {
            self.source.decoder.to_form(event)
        } else {
            event.text().to_owned().into()
        }
    }

    /// The bytes go as they are, unless they have to be wrapped or the proof lies in them.
    pub fn request(&self, body: Bytes) -> Result<RawRequest> {
        let source = self.source;
        let fits = |scheme: &&Scheme| match self.private_key {
            Some(key) => scheme.kind.key_types().contains(&key.key_type()),
            None => scheme.kind.key_types().is_empty(),
        };
        let scheme = source.schemes.iter().find(fits).ok_or_else(|| match source.schemes.iter().find_map(|scheme| scheme.kind.key_types().first()) {
            Some(needed) => format!("only the provider has its private key; give an {needed} key of your own with --key, and put its public half in the source's `public_keys`"),
            None => "this source signs with a shared secret, so leave out --key".into(),
        })?;
        let wrapped = source.unwrap.as_ref().zip(Json::parse(&body).ok());
        let wrapped = wrapped.and_then(|(unwrap, json)| {
            unwrap.wrap(&json, source.credentials.decrypt_keys.first(), self.random)
        });
        let body = wrapped.map_or(body, |json| json.text().to_owned().into());
        let method = source.methods.iter().find(|method| **method != Method::GET).cloned();
        let method = method.ok_or("this source takes only GET, which `send` does not make")?;
        let request = RawRequest { method, body, ..RawRequest::default() };
        let mut signing =
            Signing { imitation: self, scheme, request, timestamp: (self.now.millis() / 1000).to_string() };
        signing.sign()?;

        let mut request = signing.request;
        let is_form = !matches!(request.body.trim_ascii_start().first(), Some(b'{' | b'['))
            && request.body.contains(&b'=');
        let content_type = if is_form { "application/x-www-form-urlencoded" } else { "application/json" };
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        Ok(request)
    }
}

impl<'a> Signing<'a> {
    fn sign(&mut self) -> Result<()> {
        use SchemeKind::*;
        match self.scheme.kind {
            Hmac | Digest | Rsa | Ecdsa | Ed25519 => self.sign_template(),
            Token => self.put_proof(self.secret()?.expose_written()),
            Basic => {
                let secret = self.secret()?.expose_written();
                let pair = if secret.contains(':') { secret.into() } else { format!("user:{secret}") };
                self.put_proof(&format!("Basic {}", Encoding::Base64.encode(pair.as_bytes())))
            }
            Jwt => self.sign_jwt(),
            Twilio => self.sign_twilio(),
            Alipay => self.sign_alipay(),
            Sns => self.sign_sns(),
            Feishu => self.sign_feishu(),
            Dingtalk => self.sign_dingtalk(),
        }
    }

    fn sign_template(&mut self) -> Result<()> {
        let Self { imitation: Imitation { source, event_id, random, .. }, scheme, .. } = *self;
        let timestamp = self.timestamp.clone();
        for piece in &scheme.signed.0 {
            match piece {
                Piece::Id => self.put(&scheme.id, event_id)?,
                Piece::Timestamp => self.put(&scheme.timestamp, &timestamp)?,
                Piece::Header(name) => self.put(&[Location::Header(name.clone())], &hex::encode(random))?,
                Piece::Query(name) => self.put(&[Location::Query(name.clone())], &hex::encode(random))?,
                _ => {}
            }
        }
        self.put(&scheme.account, self.account())?;
        if let (true, Some(Location::Field(proof))) = (scheme.signs_each_item, scheme.proof.first()) {
            let mut body = Tree::Leaf(self.fields()?);
            let mut failure = Ok(());
            body.edit(source.item_pointers.first().map_or(&[], Pointer::steps), &mut |item| match self
                .proof_of(Some(&Json::of(item).document().root().into()))
            {
                Ok(signature) => item.put(proof.pointer.steps(), &Json::of(&signature)),
                Err(why) => failure = Err(why),
            });
            self.set_fields(&Json::of(&body));
            return failure;
        }
        let fields = scheme.reads_fields().then(|| self.fields()).transpose()?;
        let document = fields.as_ref().map(Json::document);
        let proof = self.proof_of(document.as_ref().map(|document| document.root().into()).as_ref())?;
        self.put_proof(&proof)
    }

    /// The proof of a template scheme, with its prefix and any timestamp.
    fn proof_of(&self, fields: Option<&Item>) -> Result<String> {
        let Self { imitation: Imitation { source, event_id, .. }, scheme, request, timestamp } = self;
        let check = source.check(request, &request.body);
        let values = TemplateValues { id: event_id, timestamp, url: self.url(), secret: &[], fields };
        let signature = if scheme.kind.key_types().is_empty() {
            general::sign_with_secret(scheme, &check, values, self.secret()?, scheme.algorithm())
                .map_err(|why| why.to_string())?
        } else {
            self.sign_privately(
                &general::message(scheme, &check, values).map_err(|why| why.to_string())?.concat(),
            )?
        };
        let entry = format!(
            "{}{}",
            scheme.prefixes.first().map_or("", String::as_str),
            scheme.encoding.encode(&signature)
        );
        Ok(if scheme.signed.has(&Piece::Timestamp) && scheme.timestamp.is_empty() {
            format!(
                "{}{timestamp}{}{entry}",
                scheme.timestamp_prefix,
                scheme.separator.as_deref().unwrap_or_default()
            )
        } else {
            entry
        })
    }

    fn sign_jwt(&mut self) -> Result<()> {
        let now = self.imitation.now.millis() / 1000;
        let mut claims = Tree::Leaf(Json::of(
            &json!({ "aud": self.url(), "iat": now, "exp": now + JWT_LIFETIME_SECONDS }),
        ));
        let wanted =
            self.scheme.claims.0.iter().filter_map(|(path, words)| Some((path, words.first()?.as_str())));
        for (path, word) in wanted.chain(self.scheme.account_claim.iter().map(|path| (path, self.account())))
        {
            claims.put(path.pointer.steps(), &Json::of(&word));
        }
        let key = self.imitation.private_key.ok_or("it needs --key")?;
        let header = Json::of(
            &json!({ "alg": jwt::algorithm_name(key.key_type(), self.scheme.algorithm()), "typ": "JWT" }),
        );
        let signed = [header, Json::of(&claims)]
            .map(|part| Encoding::Base64Url.encode(part.text().as_bytes()))
            .join(".");
        let signature =
            key.sign_jwt(self.scheme.algorithm(), signed.as_bytes()).ok_or("the key cannot sign this")?;
        self.put_proof(&format!("Bearer {signed}.{}", Encoding::Base64Url.encode(&signature)))
    }

    fn sign_twilio(&mut self) -> Result<()> {
        if self.request.body.starts_with(b"{") || self.request.body.starts_with(b"--") {
            self.put(&[Location::Query(twilio::BODY_HASH.into())], &hex::encode(sha256(&self.request.body)))?;
        }
        let check = self.imitation.source.check(&self.request, &self.request.body);
        let fields = twilio::signed_fields(&check).ok_or("the form has too many fields")?;
        let mac = self
            .secret()?
            .mac(self.scheme.algorithm(), &twilio::message(self.url(), &self.request.query, &fields));
        self.put_proof(&self.scheme.encoding.encode(&mac))
    }

    fn sign_alipay(&mut self) -> Result<()> {
        self.put_field(&format!("/{}", alipay::SIGNATURE_TYPE), "RSA2")?;
        let message =
            alipay::message(&form::fields(&self.request.body)?, &[alipay::SIGNATURE, alipay::SIGNATURE_TYPE]);
        self.put_field(
            &format!("/{}", alipay::SIGNATURE),
            &Encoding::Base64.encode(&self.sign_privately(&message)?),
        )
    }

    fn sign_sns(&mut self) -> Result<()> {
        if !self.has_field("/Type") {
            self.put_field("/Type", "Notification")?;
        }
        self.put_field("/TopicArn", self.account())?;
        self.put_field("/SignatureVersion", "2")?;
        self.put_field("/Timestamp", &self.imitation.now.to_string())?;
        let message = sns::message(self.fields()?.document().root())
            .ok_or("the envelope's members have to be strings")?;
        self.put_proof(&Encoding::Base64.encode(&self.sign_privately(&message)?))
    }

    fn sign_feishu(&mut self) -> Result<()> {
        let place = feishu::TOKEN_PLACES[usize::from(!self.has_field("/header"))];
        self.put_field(place, self.secret()?.expose_written())?;
        let Imitation { source, random, .. } = self.imitation;
        let Some(key) = source.credentials.decrypt_keys.first() else { return Ok(()) };
        let ciphertext = encrypt_cbc(key.expose(), random, &self.request.body, BLOCK_BYTES)
            .ok_or("it cannot be encrypted")?;
        self.set_fields(&Json::of(
            &json!({ "encrypt": Encoding::Base64.encode(&[&random[..], &ciphertext].concat()) }),
        ));
        let nonce = hex::encode(random);
        self.put(&self.scheme.timestamp, &self.timestamp.clone())?;
        self.put(&[Location::Header(feishu::NONCE)], &nonce)?;
        self.put_proof(&hex::encode(feishu::signature(&self.timestamp, &nonce, key, &self.request.body)))
    }

    fn sign_dingtalk(&mut self) -> Result<()> {
        let Imitation { source, random, now, .. } = self.imitation;
        let key = source.credentials.decrypt_keys.first().ok_or("the source has no `decrypt_keys`")?;
        let (timestamp, nonce) = (now.millis().to_string(), hex::encode(random));
        let keys = dingtalk::Keys { token: self.secret()?, key, owner: self.account() };
        let sealed = keys.seal(&self.request.body, &timestamp, &nonce).ok_or("it cannot be encrypted")?;
        self.set_fields(&Json::of(&json!({ "encrypt": sealed.encrypt })));
        self.put(&self.scheme.timestamp, &timestamp)?;
        self.put(&[Location::Query(dingtalk::NONCE.into())], &nonce)?;
        self.put_proof(&sealed.msg_signature)
    }

    fn secret(&self) -> Result<&'a SigningKey> {
        self.imitation.source.credentials.secrets.first().ok_or_else(|| "the source has no secret".into())
    }

    fn account(&self) -> &'a str {
        self.imitation.source.credentials.account.as_deref().unwrap_or_default()
    }

    fn url(&self) -> &'a str {
        self.imitation.source.credentials.public_urls.first().map_or("", String::as_str)
    }

    fn sign_privately(&self, message: &[u8]) -> Result<Vec<u8>> {
        let sign = |algorithm: &Algorithm| self.imitation.private_key?.sign(*algorithm, message);
        self.scheme
            .algorithms
            .iter()
            .find_map(sign)
            .ok_or_else(|| "RSA with SHA-1 can be verified, but not made".into())
    }

    fn put_proof(&mut self, proof: &str) -> Result<()> {
        self.put(&self.scheme.proof, proof)
    }

    /// Puts a text at the first of some places, if there is any.
    fn put(&mut self, places: &[Location], text: &str) -> Result<()> {
        match places.first() {
            Some(Location::Header(name)) => {
                let value = HeaderValue::from_str(text)
                    .map_err(|_| format!("the value for {name} does not fit in a header"))?;
                self.request.headers.insert(name, value);
            }
            Some(Location::Query(name)) => {
                _ = form_urlencoded::Serializer::new(&mut self.request.query).append_pair(name, text).finish()
            }
            Some(Location::Field(path)) => self.put_field(path.pointer.text(), text)?,
            None => {}
        }
        Ok(())
    }

    fn put_field(&mut self, pointer: &str, text: &str) -> Result<()> {
        let mut body = Tree::Leaf(self.fields()?);
        body.put(Pointer::parse(pointer).unwrap_or_default().steps(), &Json::of(&text));
        self.set_fields(&Json::of(&body));
        Ok(())
    }

    fn has_field(&self, pointer: &str) -> bool {
        self.fields()
            .ok()
            .zip(Pointer::parse(pointer))
            .is_some_and(|(body, at)| body.document().root().find(&at).is_some())
    }

    fn fields(&self) -> Result<Json> {
        let fields = self.imitation.source.check(&self.request, &self.request.body).fields();
        fields.map_err(|_| {
            "this scheme signs fields, so the body has to be JSON or a form, with no name repeated".into()
        })
    }

    fn set_fields(&mut self, fields: &Json) {
        let decoder = &self.imitation.source.decoder;
        self.request.body = match decoder.format {
            BodyFormat::Form => decoder.to_form(fields),
            BodyFormat::Json => fields.text().to_owned().into(),
        };
    }
}

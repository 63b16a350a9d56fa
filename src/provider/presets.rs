//! The presets that are compiled in. Each is written in the keys of a source's own table.

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
}

macro_rules! presets {
    ($($name:literal),+) => {
        &[$(Preset { name: $name, text: include_str!(concat!("../../config/presets/", $name, ".toml")) }),+]
    };
}

pub const PRESETS: &[Preset] = presets![
    "generic",
    "custom",
    "standard-webhooks",
    "adyen",
    "alipay",
    "ark",
    "assemblyai",
    "aws-sns",
    "cloudconvert",
    "cloudflare-stream",
    "dashscope",
    "dingtalk",
    "elevenlabs",
    "fal",
    "feishu",
    "gemini",
    "github",
    "gocardless",
    "google-pubsub",
    "kling",
    "mailgun",
    "minimax",
    "mollie",
    "mux",
    "openai",
    "paddle",
    "paypal",
    "razorpay",
    "replicate",
    "resend",
    "runpod",
    "sendgrid",
    "shopify",
    "slack",
    "square",
    "stripe",
    "telnyx",
    "transloadit",
    "twilio",
    "wechatpay",
    "whatsapp",
    "wise",
    "zoom"
];

impl Preset {
    /// The first line of its file.
    pub fn summary(&self) -> &'static str {
        self.text.lines().next().unwrap_or_default().trim_start_matches("# ")
    }
}

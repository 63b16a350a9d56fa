//! Decimal numbers that are compared on their digits, so that nothing is rounded.

use std::cmp::Ordering;

use super::document::Value;

/// The number `digits` times ten to the power of `exponent`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decimal {
    is_negative: bool,
    /// These have no zero at either end, so zero itself has none.
    digits: String,
    exponent: i128,
}

impl Decimal {
    /// The number that a JSON number or string spells.
    ///
    /// In a string, only digits with a sign and a point count. Otherwise two ids such as `0e12` and `0e34` would be equal.
    pub fn of(value: Value) -> Option<Self> {
        let Some(bytes) = value.string() else { return Self::parse(value.text()) };
        str::from_utf8(&bytes).ok().filter(|text| !text.contains(['e', 'E'])).and_then(Self::parse)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (is_negative, unsigned) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let all = [whole, fraction].concat();
        let trimmed = all.trim_end_matches('0');
        let shift = (all.len() - trimmed.len()) as i128 - fraction.len() as i128;
        match trimmed.trim_start_matches('0') {
            "" => Some(Self::default()),
            digits => {
                let exponent = exponent.parse::<i128>().ok()?.checked_add(shift)?;
                Some(Self { is_negative, digits: digits.into(), exponent })
            }
        }
    }

    /// The one spelling of this number. Stored fingerprints cover it, so it must never change.
    pub(super) fn canonical(&self) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        if self.digits.is_empty() { "0".into() } else { format!("{sign}{}e{}", self.digits, self.exponent) }
    }

    /// A key that sorts numbers by their distance from zero.
    fn magnitude(&self) -> (bool, i128, &str) {
        (!self.digits.is_empty(), self.exponent.saturating_add(self.digits.len() as i128), &self.digits)
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_magnitude = self.magnitude().cmp(&other.magnitude());
        let within_sign = if self.is_negative { by_magnitude.reverse() } else { by_magnitude };
        other.is_negative.cmp(&self.is_negative).then(within_sign)
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_value_whatever_their_spelling() {
        let ascending = [
            "-1e3",
            "-19.01",
            "-19",
            "-0.5",
            "0",
            "1e-30",
            "0.09",
            "0.1",
            "9",
            "19",
            "19.000000000000000001",
            "190",
        ];
        for pair in ascending.windows(2) {
            assert!(Decimal::parse(pair[0]).unwrap() < Decimal::parse(pair[1]).unwrap(), "{pair:?}");
        }
        assert_eq!(["19.00", "019", "1.9e1"].map(Decimal::parse), ["19"; 3].map(Decimal::parse));
        assert_eq!(Decimal::parse("-0.0"), Decimal::parse("0"));
        assert_eq!(["", "-", ".5", "5.", "1,5", "1 ", "true"].map(Decimal::parse), [const { None }; 7]);
    }
}

//! A JSON number, exactly, whatever its size.

use serde_json::Value;
use std::cmp::Ordering;

/// The value is `digits` × 10^`exponent`. No digit at either end is a zero,
/// so equal numbers are equal here, and zero has no digits.
#[derive(PartialEq, Eq, Hash, Default)]
pub struct Decimal {
    negative: bool,
    digits: String,
    exponent: i128,
}

impl Decimal {
    pub fn of(value: &Value) -> Option<Decimal> {
        value.as_number().map(|number| Decimal::parse(number.as_str()))
    }

    /// `number` must be valid JSON.
    pub fn parse(number: &str) -> Decimal {
        const FAR: i128 = i128::MAX / 4;
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let overflow = if exponent.starts_with('-') { -FAR } else { FAR };
        let exponent = exponent.parse().unwrap_or(overflow).clamp(-FAR, FAR);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits = [whole, fraction].concat();
        let length = digits.trim_end_matches('0').len();
        let exponent = exponent + (digits.len() - length) as i128 - fraction.len() as i128;
        digits.truncate(length);
        digits.drain(..length - digits.trim_start_matches(['-', '0']).len());
        match digits.is_empty() {
            true => Decimal::default(),
            false => Decimal { negative: number.starts_with('-'), digits, exponent },
        }
    }

    pub fn is_whole(&self) -> bool {
        self.exponent >= 0
    }

    pub fn to_i64(&self) -> Option<i64> {
        let scale = 10_i128.checked_pow(self.exponent.try_into().ok()?)?;
        let size = if self.digits.is_empty() { 0 } else { self.digits.parse::<i128>().ok()? };
        (size.checked_mul(scale)? * if self.negative { -1 } else { 1 }).try_into().ok()
    }

    /// A whole number that is not negative. One beyond any real size is the largest.
    pub fn to_count(&self) -> Option<usize> {
        let count = self.to_i64().and_then(|count| count.try_into().ok());
        (self.is_whole() && !self.negative).then_some(count.unwrap_or(usize::MAX))
    }

    pub fn can_divide(&self) -> bool {
        !self.negative && (1..=37).contains(&self.digits.len())
    }

    /// `step` must be one that `can_divide`.
    pub fn is_multiple_of(&self, step: &Decimal) -> bool {
        // A divisor below 2^128 holds fewer than 128 twos or fives, so more zeros change nothing.
        let Ok(zeros) = usize::try_from((self.exponent - step.exponent).min(128)) else {
            return self.digits.is_empty();
        };
        let divisor: u128 = step.digits.parse().unwrap_or(1);
        let digits = self.digits.bytes().map(|digit| digit - b'0').chain(std::iter::repeat_n(0, zeros));
        digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit)) % divisor) == 0
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Decimal) -> Ordering {
        fn size(number: &Decimal) -> (bool, i128, &str) {
            (!number.digits.is_empty(), number.exponent + number.digits.len() as i128, &number.digits)
        }
        match (self.negative, other.negative) {
            (false, false) => size(self).cmp(&size(other)),
            (true, true) => size(other).cmp(&size(self)),
            (negative, other) => other.cmp(&negative),
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Decimal) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

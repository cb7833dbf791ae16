//! Exact numbers. A whole one that fits is CEL's `int`, so `19` and `19.00` are one value. Any other is a fraction.

use std::sync::Arc;

use cel::{Value, objects::Opaque};
use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::{Signed, ToPrimitive, Zero};

/// Before the point, and after it.
pub const MAX_DIGITS: usize = 350;

#[derive(Debug, PartialEq, Eq)]
struct Fraction(BigRational);

impl Opaque for Fraction {
    fn runtime_type_name(&self) -> &str {
        "number"
    }
}

pub fn power_of_ten(exponent: i32) -> BigRational {
    BigRational::from(BigInt::from(10)).pow(exponent)
}

/// `None` for text that is no number, or is past the limit.
pub fn parse(text: &str) -> Option<BigRational> {
    let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, decimals) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent: i32 = exponent.parse().ok()?;
    let is_plain = !digits.contains('_') && decimals.bytes().all(|byte| byte.is_ascii_digit());
    if !is_plain || whole.len().max(decimals.len()).max(exponent.unsigned_abs() as usize) > MAX_DIGITS {
        return None;
    }
    let digits: BigInt = format!("{whole}{decimals}").parse().ok()?;
    Some(BigRational::from(digits) * power_of_ten(exponent - decimals.len() as i32))
}

pub fn of(value: &Value) -> Option<BigRational> {
    match value {
        Value::Int(number) => Some(BigInt::from(*number).into()),
        Value::UInt(number) => Some(BigInt::from(*number).into()),
        Value::Opaque(opaque) => opaque.downcast_ref().map(|Fraction(number)| number.clone()),
        _ => None,
    }
}

pub fn to_value(number: BigRational) -> Value {
    match number.is_integer().then(|| number.numer().to_i64()).flatten() {
        Some(whole) => Value::Int(whole),
        None => Value::Opaque(Arc::new(Fraction(number))),
    }
}

/// Whether it is small enough to go on computing with. A digit takes a little over three bits.
pub fn fits(number: &BigRational) -> bool {
    number.numer().bits().max(number.denom().bits()) <= 8 * MAX_DIGITS as u64
}

/// With no exponent and no trailing zero. `None` where the digits never end, as a third's.
pub fn to_text(number: &BigRational) -> Option<String> {
    // A denominator of twos and fives divides the power of ten that has as many of each. A five takes over two bits.
    let twos = number.denom().trailing_zeros()?;
    let places = twos.max((number.denom().bits() - twos) / 2) as usize;
    let scaled = number.numer().abs() * BigInt::from(10).pow(places as u32);
    let digits = (&scaled % number.denom()).is_zero().then(|| (scaled / number.denom()).to_string())?;
    let digits = format!("{digits:0>width$}", width = places + 1);
    let (whole, decimals) = digits.split_at(digits.len() - places);
    let sign = if number.is_negative() { "-" } else { "" };
    Some(match decimals.trim_end_matches('0') {
        "" => format!("{sign}{whole}"),
        decimals => format!("{sign}{whole}.{decimals}"),
    })
}

/// One spelling for each number, so that `7` and `7.0` are one lock.
pub fn canonical(text: &str) -> Option<String> {
    to_text(&parse(text)?)
}

/// The number that a literal stands for. CEL's parser keeps only the nearest binary one, so its digits are looked up in
/// the source.
pub fn literal(nearest: f64, source: &str) -> Result<BigRational, String> {
    let ends_number = |(at, c): &(usize, char)| match c {
        '0'..='9' | '.' | 'e' | 'E' => false,
        '+' | '-' => !source[..*at].strip_suffix(['e', 'E']).is_some_and(|before| before.ends_with(char::is_numeric)),
        _ => true,
    };
    let spaced: String =
        source.char_indices().map(|character| if ends_number(&character) { ' ' } else { character.1 }).collect();
    let spellings =
        spaced.split(' ').filter(|word| word.contains(['.', 'e', 'E']) && word.parse() == Ok(nearest.abs()));
    let mut meant = Vec::from_iter(spellings.filter_map(parse));
    meant.dedup();
    match <[_; 1]>::try_from(meant) {
        Ok([number]) => Ok(if nearest < 0.0 { -number } else { number }),
        Err(_) => Err(format!("the digits of {nearest} cannot be read exactly; write it as double(\"...\")")),
    }
}

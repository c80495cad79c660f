//! The error for a word that names no variant of an enum.

/// Lists the words that `T` can be parsed from. It is meant for strum's `parse_err_fn`.
pub fn expected_one_of<T: strum::VariantNames>(_unknown: &str) -> String {
    format!("expected one of: {}", T::VARIANTS.join(", "))
}

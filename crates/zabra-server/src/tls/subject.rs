//! A certificate's subject, spelled as Java spells it, since that is what `x509` ACLs hold.

use x509_parser::asn1_rs::ToDer;
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate};

/// The attributes that RFC 2253 has names for. Any other is given by number, with its value in hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn rfc2253(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let parts = certificate
        .subject()
        .iter_rdn()
        .map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts: Vec<String> = parts.collect::<Option<_>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let number = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, keyword)| *keyword);
    if let Some((keyword, value)) = keyword.zip(attribute.as_str().ok()) {
        let (first, last) =
            (value.len() - value.trim_start_matches(' ').len(), value.trim_end_matches(' ').len());
        let is_special =
            |at: usize, character: char| ",=+<>#;\"\\".contains(character) || at < first || at >= last;
        let escaped =
            value.char_indices().flat_map(|(at, c)| is_special(at, c).then_some('\\').into_iter().chain([c]));
        return Some(format!("{keyword}={}", escaped.collect::<String>()));
    }
    let hex: String =
        attribute.attr_value().to_der_vec().ok()?.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{}=#{hex}", keyword.unwrap_or(&number)))
}

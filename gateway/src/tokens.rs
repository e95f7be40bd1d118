//! Bearer tokens. Only the digests of a file's tokens are kept, and no error quotes the file.

use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use subtle::ConstantTimeEq;

const MIN_LENGTH: usize = 16;
const MAX_FILE: u64 = 1 << 20;

pub struct Credential {
    digest: [u8; 32],
    pub name: Option<String>,
}

impl Credential {
    pub fn new(token: &str, name: Option<&str>) -> Credential {
        Credential { digest: Sha256::digest(token).into(), name: name.map(Into::into) }
    }

    /// Takes the same time wherever two tokens differ, and whatever their lengths.
    pub fn matches(&self, presented: &Credential) -> bool {
        self.digest.ct_eq(&presented.digest).into()
    }
}

/// 192 random bits, in hex.
pub fn secret() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn read(path: &Path) -> Result<Vec<Credential>, String> {
    let mut bytes = Vec::new();
    let outcome = match path == Path::new("-") {
        true => io::stdin().take(MAX_FILE + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes)),
    };
    // Without the path, which may be a token given by mistake.
    outcome.map_err(|error| format!("cannot read the --tokens file: {error}"))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err("the --tokens file is larger than 1 MiB".into());
    }
    let text = String::from_utf8(bytes).map_err(|_| "the --tokens file is not UTF-8; save it in that encoding")?;
    parse(&text).map_err(|fault| format!("the --tokens file {fault}"))
}

fn parse(text: &str) -> Result<Vec<Credential>, String> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
    let mut line_of = HashMap::new();
    let mut entries = Vec::new();
    for (number, line) in (1..).zip(text.split(['\n', '\r'])) {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(token) = words.next() else { continue };
        let name: Vec<_> = words.collect();
        let fault = if !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
            "a token holds only letters, digits and -._~+/=, and a space comes before its name".into()
        } else if token.len() < MIN_LENGTH {
            format!("a token has at least {MIN_LENGTH} characters, and comes before its name")
        } else if name.iter().any(|word| word.contains(char::is_control)) {
            "the name holds a control character".into()
        } else if let Some(first) = line_of.insert(token, number) {
            format!("line {first} has the same token")
        } else {
            entries.push((number, token, name));
            continue;
        };
        return Err(format!("is wrong at line {number}: {fault}"));
    }
    if let Some((number, ..)) = entries.iter().find(|(.., name)| name.iter().any(|word| line_of.contains_key(word))) {
        return Err(format!("is wrong at line {number}: the name holds a token, which tools would then see"));
    }
    if entries.is_empty() {
        return Err("holds no token".into());
    }
    let credential = |(_, token, name): &(_, &str, Vec<&str>)| {
        Credential::new(token, Some(name.join(" ").as_str()).filter(|name| !name.is_empty()))
    };
    Ok(entries.iter().map(credential).collect())
}

//! Lets a program tell its user's own server from a stranger's on the same port, before it sends any text.
//!
//! The program has the server's token from a file that only the user can read. It sends a random challenge, and the
//! server answers with a hash that only a holder of the token can compute. The token never crosses the socket.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use serde::{Deserialize, Serialize};

use crate::Served;

/// The secret by which a [`Server`](crate::Server) proves who it is. Each server draws a new one.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OwnerToken([u8; blake3::KEY_LEN]);

impl OwnerToken {
    pub(crate) fn draw() -> Self {
        Self(rand::random())
    }

    /// Whether a server has this token. `get` sends it a GET for a path, and gives the reply's body.
    pub fn is_held_by<E>(&self, get: impl FnOnce(&str) -> Result<String, E>) -> Result<bool, E> {
        let challenge = format!("{:x}", rand::random::<u128>());
        Ok(get(&format!("/proof/{challenge}"))? == self.answer(&challenge))
    }

    fn answer(&self, challenge: &str) -> String {
        blake3::keyed_hash(&self.0, challenge.as_bytes()).to_string()
    }
}

pub(crate) fn routes(token: OwnerToken) -> Router<Served> {
    Router::new().route("/proof/{challenge}", get(async move |Path(challenge): Path<String>| token.answer(&challenge)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_another_token_nor_a_replayed_answer_is_a_proof() {
        let (token, mut overheard) = (OwnerToken::draw(), String::new());
        let answer = |token: OwnerToken, path: &str| token.answer(path.strip_prefix("/proof/").unwrap());
        let honest = token.is_held_by::<()>(|path| {
            overheard = answer(token, path);
            Ok(overheard.clone())
        });
        let other = token.is_held_by::<()>(|path| Ok(answer(OwnerToken::draw(), path)));
        let replayed = token.is_held_by::<()>(|_| Ok(overheard));
        assert_eq!([honest, other, replayed], [Ok(true), Ok(false), Ok(false)]);
    }
}

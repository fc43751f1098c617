//! What can go wrong with a shared store.

use std::{io, iter};

/// A shared store cannot be opened as asked. No message repeats a key or the URL, which could hold one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The URL has another form than the two that are known.
    #[error("the shared cache must be s3://BUCKET, s3://BUCKET/PREFIX or file:///FOLDER")]
    Url,
    /// The text is no team key.
    #[error("a team key is 64 hex digits, as `openssl rand -hex 32` prints them")]
    TeamKey,
    /// The variables hold no keys, and [`cloud_role`](super::Access::cloud_role) is off.
    #[error("the shared cache needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
    NoCredentials,
    /// A variable has a value that the S3 client refuses.
    #[error("the AWS_* variables do not suit the shared cache: {0}")]
    Settings(String),
    /// The system refused a thread.
    #[error("cannot start the shared cache's threads: {0}")]
    Threads(io::Error),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("it does not answer in time, or is slower than computing")]
    Slow,
    #[error("it answers, but takes no uploads")]
    NoUploads,
    #[error("access is denied: the credentials need s3:ListBucket, s3:GetObject and, to upload, s3:PutObject")]
    Denied,
    #[error("the bucket does not exist")]
    NoBucket,
    #[error("the folder does not exist")]
    NoFolder,
    #[error("an object was damaged, or was not written with the team key")]
    Damaged,
    #[error("{0}")]
    Failed(String),
}

impl From<object_store::Error> for Fault {
    /// Keeps only the code of a server's XML, whose rest may repeat a session token.
    fn from(error: object_store::Error) -> Self {
        let cause = cause(&error);
        let code = cause.split_once("<Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
        match (code, error) {
            ("NoSuchBucket", _) => return Self::NoBucket,
            // The answer to a HEAD has no body, and so no code.
            ("AccessDenied" | "", object_store::Error::PermissionDenied { .. }) => return Self::Denied,
            _ => {}
        }
        let summary = cause.chars().take_while(|&character| character != '<').chain(code.chars());
        Self::Failed(summary.filter(|character| !character.is_control()).take(200).collect())
    }
}

/// The innermost error's message, without the layers of the client around it.
pub(super) fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::Fault;

    #[test]
    fn a_warning_has_the_code_of_a_refusal_and_nothing_else_of_its_body() {
        let body = "403 Forbidden: <?xml?>\n<Error><Code>ExpiredToken</Code><Token-0>canary</Token-0></Error>";
        let fault = Fault::from(object_store::Error::Generic { store: "S3", source: body.into() });
        assert_eq!(fault.to_string(), "403 Forbidden: ExpiredToken");
    }
}

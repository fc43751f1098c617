//! The bucket or folder that a URL names, and the clients that reach it.

use std::path::PathBuf;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::sync::OnceCell;
use url::Url;

use super::error::{Error, Fault};
use super::s3;

/// No object has this name.
const UNUSED: &str = "unused";
/// The empty object that tries whether uploads arrive.
const TRIAL: &str = "trial";

pub(super) type Client = Arc<dyn ObjectStore>;

pub(super) struct Endpoint {
    pub url: Url,
    prefix: Path,
    folder: Option<PathBuf>,
    /// It never retries, since a request is waiting.
    reader: Client,
    /// It has connections of its own, so that no read queues behind an upload.
    uploader: Client,
    exists: OnceCell<()>,
}

impl Endpoint {
    pub fn new(url: &str, cloud_role: bool) -> Result<Self, Error> {
        // The parser would take `file:cache` for `/cache`.
        let url = Url::parse(url).ok().filter(|_| url.contains("://")).ok_or(Error::Url)?;
        let has_user = !url.username().is_empty() || url.password().is_some();
        if has_user || url.port().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err(Error::Url);
        }
        let prefix = Path::from_url_path(url.path()).map_err(|_| Error::Url)?;
        let (folder, [reader, uploader]) = match (url.scheme(), url.host_str()) {
            ("s3", Some(bucket)) => (None, s3::clients(bucket, cloud_role)?),
            ("file", None) => {
                let client: Client = Arc::new(LocalFileSystem::new());
                (Some(url.to_file_path().map_err(|()| Error::Url)?), [client.clone(), client])
            }
            _ => return Err(Error::Url),
        };
        Ok(Self { url, prefix, folder, reader, uploader, exists: OnceCell::new() })
    }

    /// Makes sure once that the bucket or folder is there, since otherwise every read would look like a miss.
    pub async fn check(&self) -> Result<(), Fault> {
        let check = async || {
            if self.folder.is_some() {
                return self.check_folder().await;
            }
            match self.reader.list_with_delimiter(Some(&self.path(UNUSED))).await.map_err(Fault::from) {
                // Only a bucket that exists, and knows the credentials, gets as far as denying them.
                Ok(_) | Err(Fault::Denied) => Ok(()),
                Err(fault) => Err(fault),
            }
        };
        self.exists.get_or_try_init(check).await.copied()
    }

    /// An upload would create it, and so could fill the local disk under a network folder that is no longer mounted.
    async fn check_folder(&self) -> Result<(), Fault> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let is_folder = tokio::task::spawn_blocking(move || folder.is_dir()).await;
        is_folder.is_ok_and(|is_folder| is_folder).then_some(()).ok_or(Fault::NoFolder)
    }

    /// An object over `max_bytes` is left unread.
    pub async fn get(&self, name: &str, max_bytes: usize) -> Result<Option<Vec<u8>>, Fault> {
        self.check().await?;
        match unless_missing(self.reader.get(&self.path(name)).await)? {
            Some(object) if object.meta.size > max_bytes as u64 => Err(Fault::Damaged),
            Some(object) => Ok(Some(object.bytes().await?.into())),
            None => Ok(None),
        }
    }

    pub async fn has(&self, name: &str) -> Result<bool, Fault> {
        self.check().await?;
        Ok(unless_missing(self.uploader.head(&self.path(name)).await)?.is_some())
    }

    /// The cheapest request that a store must be alive to answer. Any answer will do.
    pub async fn ping(&self) {
        _ = self.reader.head(&self.path(UNUSED)).await;
    }

    /// The same for uploads, too small for a slow link to hold up.
    pub async fn try_upload(&self) {
        _ = self.reader.put(&self.path(TRIAL), Vec::new().into()).await;
    }

    pub async fn put(&self, name: &str, object: Vec<u8>) -> Result<(), Fault> {
        self.check().await?;
        self.check_folder().await?;
        self.uploader.put(&self.path(name), object.into()).await?;
        Ok(())
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }
}

fn unless_missing<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

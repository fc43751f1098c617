//! The clients of an S3 bucket, set up from the `AWS_*` variables and guarded against what a server may send.

use std::sync::Arc;

use http_body_util::{BodyExt, Limited};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};
use reqwest::redirect::Policy;
use url::Url;

use super::UPLOAD_TIMEOUT;
use super::endpoint::Client;
use super::error::{Error, cause};

const UPLOAD_RETRIES: usize = 5;
const DEFAULT_REGION: &str = "us-east-1";
/// The most that is read of a response that is no object, such as an error's XML.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The reader and the uploader.
pub fn clients(bucket: &str, cloud_role: bool) -> Result<[Client; 2], Error> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, Region, S3Endpoint, SecretAccessKey};

    // CI systems set a variable to nothing where they withhold a secret, and `from_env` would take that for a value.
    let mut builder = AmazonS3Builder::new();
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| name.starts_with("AWS_"))
            && let Some(value) = value.to_str().map(str::trim).filter(|value| !value.is_empty())
            && let Ok(setting) = name.to_ascii_lowercase().parse()
        {
            builder = builder.with_config(setting, value);
        }
    }
    // With keys the client asks nobody for credentials. Without, it falls back on the instance metadata address.
    if !cloud_role && [AccessKeyId, SecretAccessKey].iter().any(|key| builder.get_config_value(key).is_none()) {
        return Err(Error::NoCredentials);
    }
    if let Some(endpoint) = [S3Endpoint, Endpoint].iter().find_map(|key| builder.get_config_value(key)) {
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::Settings("the endpoint must be an http:// or https:// URL".to_owned()))?;
        builder = builder.with_allow_http(url.scheme() == "http");
    }
    let region = builder.get_config_value(&Region).unwrap_or_else(|| DEFAULT_REGION.to_owned());
    let builder = builder.with_region(&region).with_http_connector(Connector { region });
    let client = |max_retries| {
        let retry = RetryConfig { max_retries, retry_timeout: UPLOAD_TIMEOUT, ..RetryConfig::default() };
        let built = builder.clone().with_bucket_name(bucket).with_retry(retry).build();
        built.map(|client| Arc::new(client) as Client).map_err(|error| Error::Settings(cause(&error)))
    };
    Ok([client(0)?, client(UPLOAD_RETRIES)?])
}

/// The stock client follows a redirect, by which a store could send it to any address, the metadata address included.
#[derive(Debug)]
struct Connector {
    region: String,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let allows_http = options.get_config_value(&ClientConfigKey::AllowHttp).is_some_and(|value| value == "true");
        let builder = reqwest::Client::builder().redirect(Policy::none()).https_only(!allows_http);
        // With HTTP/2 all requests would queue on one connection.
        let built = builder.http1_only().timeout(UPLOAD_TIMEOUT).build();
        let client = built.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        Ok(HttpClient::new(Guarded { client, region: self.region.clone() }))
    }
}

/// object_store reads an error or a listing whole, and first reserves whatever length the server claims for it.
#[derive(Debug)]
struct Guarded {
    client: reqwest::Client,
    region: String,
}

#[async_trait::async_trait]
impl HttpService for Guarded {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some();
        let response = self.client.call(request).await?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        if let (301 | 400, Some(region)) = (response.status().as_u16(), header("x-amz-bucket-region"))
            && region != self.region
        {
            let advice = format!("the bucket is not in {}: set AWS_REGION to {region}", self.region);
            return Err(HttpError::new_boxed(HttpErrorKind::InvalidRequest, advice.into()));
        }
        // Whoever asks for an object looks at its length before reading it.
        let length = header("content-length").filter(|_| response.status().is_success() && !is_listing);
        let limit = length.and_then(|length| length.parse().ok()).unwrap_or(MAX_TEXT_BYTES);
        let into_error = |error| HttpError::new_boxed(HttpErrorKind::Decode, error);
        Ok(response.map(|body| HttpResponseBody::new(Limited::new(body, limit).map_err(into_error))))
    }
}

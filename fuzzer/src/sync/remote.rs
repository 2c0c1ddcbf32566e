//! A farm's object store, which is a folder or an S3-compatible bucket.

use crate::sys::Stop;
use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientOptions, Error, ObjectStore, ObjectStoreExt, RetryConfig};
use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use url::Url;

/// Nothing larger is written or read.
pub const MAX_OBJECT: u64 = 1 << 30;
const AT_ONCE: usize = 16;
/// S3 lists this many objects in each request.
const PAGE: usize = 1000;
const SECRETS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

#[derive(Clone)]
pub struct Remote {
    /// The store's [`Remote::address`].
    pub url: String,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    runtime: Arc<tokio::runtime::Runtime>,
    given_up: Stop,
    pub traffic: Arc<Traffic>,
}

#[derive(Default)]
pub struct Traffic {
    pub requests: AtomicU64,
    pub bytes: AtomicU64,
}

#[derive(Clone)]
pub struct RemoteObject {
    pub name: String,
    pub len: u64,
    /// The time of the last write, by the store's own clock.
    pub modified: SystemTime,
}

fn bucket(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    let has = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let has_keys = has(SECRETS[0]) && has(SECRETS[1]) || has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN");
    ensure!(
        has_keys || url.query().is_some(),
        "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or to ask this machine's metadata service, \
         end the URL with ?credentials=metadata"
    );
    // Installing fails only if a provider is installed already, which does no harm.
    #[expect(
        deprecated,
        reason = "it has no post-quantum key exchange, but the other provider takes minutes to compile"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let options = ClientOptions::new()
        // Plain HTTP is used only if the user has named such an endpoint.
        .with_allow_http(true)
        .with_connect_timeout(Duration::from_secs(5))
        .with_read_timeout(Duration::from_secs(60))
        .with_timeout(Duration::from_secs(600));
    let retries = RetryConfig { max_retries: 1, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name(url.host_str().context("it names no bucket")?);
    Ok(Arc::new(builder.with_client_options(options).with_retry(retries).build().map_err(without_secrets)?))
}

/// Turns an error into a short message with the credentials hidden, since a server may quote them in its response.
fn without_secrets(error: Error) -> anyhow::Error {
    let secrets = SECRETS.iter().flat_map(env::var).filter(|secret| !secret.is_empty());
    let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
        .last()
        .map(ToString::to_string);
    let text = secrets.fold(cause.unwrap_or_default(), |text, secret| text.replace(&secret, "[hidden]"));
    anyhow!("{:.400}", text.split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Remote {
    /// Normalises a store's name to a form that means the same on another machine: an S3 URL or an absolute path.
    pub fn address(text: &str) -> Result<String> {
        let folder = |path: &std::path::Path| {
            ensure!(!path.is_file(), "the store {} is a file, and has to be a folder", path.display());
            let path = std::path::absolute(path)?;
            let (there, real) = path
                .ancestors()
                .find_map(|there| Some((there, there.canonicalize().ok()?)))
                .context("the store has no path")?;
            let path = std::path::PathBuf::from_iter(real.components().chain(path.strip_prefix(there)?.components()));
            Ok(path.to_str().context("the store's path is not UTF-8")?.into())
        };
        if !text.contains("://") {
            return folder(text.as_ref());
        }
        // These errors do not quote the URL, because it may hold a password.
        let url = Url::parse(text).context("the store's URL cannot be read")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, not in the store's URL"
        );
        ensure!(
            url.query().is_none_or(|query| query == "credentials=metadata"),
            "in a store's URL, only credentials=metadata may follow `?`"
        );
        match url.scheme() {
            "file" => folder(&url.to_file_path().ok().context("a file URL starts with file:///")?),
            "s3" => Ok(url.into()),
            other => bail!(
                "a store is a folder or s3://BUCKET/PREFIX, and not {other}://. AWS_ENDPOINT_URL names a server other than Amazon's"
            ),
        }
    }

    /// Prepares to use a store. It does not contact the store.
    pub fn open(text: &str) -> Result<Self> {
        let address = Self::address(text)?;
        match Url::parse(&address) {
            Ok(url) => Self::of(
                address,
                bucket(&url).with_context(|| format!("cannot use the store {url}"))?,
                Path::from_url_path(url.path())?,
            ),
            Err(_) => Self::of(
                address.clone(),
                Arc::new(LocalFileSystem::new().with_fsync(true)),
                Path::from_absolute_path(address)?,
            ),
        }
    }

    pub(super) fn of(url: String, store: Arc<dyn ObjectStore>, prefix: Path) -> Result<Self> {
        let runtime =
            Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?);
        Ok(Self { url, store, prefix, runtime, given_up: Stop::default(), traffic: Arc::default() })
    }

    /// The part of the store that belongs to one target. Its traffic is counted separately.
    pub fn within(&self, name: &str) -> Self {
        Self { prefix: self.prefix.clone().join(name), traffic: Arc::default(), ..self.clone() }
    }

    /// Makes every request fail from now on, including the requests that are under way.
    pub fn give_up(&self) {
        self.given_up.now();
    }

    fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.prefix.clone(), Path::join)
    }

    fn request<T>(&self, count: usize, work: impl Future<Output = Result<T, Error>>) -> Result<T> {
        self.traffic.requests.fetch_add(count as u64, Relaxed);
        let given_up = async {
            while !self.given_up.is_requested() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.runtime.block_on(async {
            match future::select(std::pin::pin!(work), std::pin::pin!(given_up)).await {
                future::Either::Left((result, _)) => result.map_err(without_secrets),
                future::Either::Right(_) => bail!("the run ended before the store answered"),
            }
        })
    }

    /// Fails if the store refuses the credentials. A store that cannot be reached is not an error here.
    pub fn check_access(&self) -> Result<()> {
        let refusal = async {
            let answer = tokio::time::timeout(Duration::from_secs(3), self.store.head(&self.path("target.json"))).await;
            Ok(matches!(answer, Ok(Err(Error::PermissionDenied { .. } | Error::Unauthenticated { .. }))))
        };
        ensure!(!self.request(1, refusal)?, "the store {} refuses these credentials", self.url);
        Ok(())
    }

    /// The names of the store's top-level folders, of which there is one for each target.
    pub fn folders(&self) -> Result<Vec<String>> {
        let listing = self.request(1, self.store.list_with_delimiter(Some(&self.prefix)))?;
        let decoded =
            |path: &Path| Some(percent_encoding::percent_decode_str(path.filename()?).decode_utf8_lossy().into());
        Ok(listing.common_prefixes.iter().filter_map(decoded).collect())
    }

    pub fn list(&self, folder: &str) -> Result<Vec<RemoteObject>> {
        let all: Vec<_> = self.request(1, self.store.list(Some(&self.path(folder))).try_collect())?;
        self.traffic.requests.fetch_add((all.len().saturating_sub(1) / PAGE) as u64, Relaxed);
        let listed = |object: object_store::ObjectMeta| {
            Some(RemoteObject {
                name: object.location.filename()?.into(),
                len: object.size,
                modified: object.last_modified.into(),
            })
        };
        let all = Vec::from_iter(all.into_iter().filter_map(listed));
        // An entry in S3's XML listing takes about 250 bytes besides its name.
        self.traffic.bytes.fetch_add(all.iter().map(|object| 250 + object.name.len() as u64).sum(), Relaxed);
        Ok(all)
    }

    /// Downloads several objects. The result is `None` for an object that is missing or too large.
    pub fn get_all(&self, names: &[String]) -> Result<Vec<Option<Vec<u8>>>> {
        let get = async |name: &String| match self.store.get(&self.path(name)).await {
            Err(Error::NotFound { .. }) => Ok(None),
            Ok(object) if object.meta.size > MAX_OBJECT => Ok(None),
            object => object?.bytes().await.map(|bytes| Some(Vec::from(bytes))),
        };
        let all: Vec<_> =
            self.request(names.len(), stream::iter(names.iter().map(get)).buffered(AT_ONCE).try_collect())?;
        self.traffic.bytes.fetch_add(all.iter().flatten().map(|bytes| bytes.len() as u64).sum(), Relaxed);
        Ok(all)
    }

    pub fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.get_all(&[name.into()])?.pop().flatten())
    }

    pub fn put(&self, name: &str, contents: Vec<u8>) -> Result<()> {
        ensure!(contents.len() as u64 <= MAX_OBJECT, "{name} would be over 1 GiB, the most for one object");
        self.traffic.bytes.fetch_add(contents.len() as u64, Relaxed);
        self.request(1, self.store.put(&self.path(name), contents.into())).map(drop)
    }

    /// Creates an object unless it exists. Returns whether the object now has these contents.
    pub fn claim(&self, name: &str, contents: Vec<u8>) -> Result<bool> {
        let create = async {
            let mode = object_store::PutMode::Create.into();
            match self.store.put_opts(&self.path(name), contents.clone().into(), mode).await {
                Err(Error::AlreadyExists { .. }) => Ok(()),
                result => result.map(drop),
            }
        };
        self.request(1, create)?;
        Ok(self.get(name)? == Some(contents))
    }

    pub fn delete_all(&self, names: &[String]) -> Result<()> {
        let delete = async |name: &String| match self.store.delete(&self.path(name)).await {
            Err(Error::NotFound { .. }) => Ok(()),
            result => result,
        };
        self.request(names.len(), stream::iter(names.iter().map(delete)).buffered(AT_ONCE).try_collect())
    }
}

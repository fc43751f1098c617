//! NVIDIA's run-time compiler, and the sources that it compiles.
//!
//! cudarc can load it only by name and only once, which reaches no wheel or environment, so it is loaded here.

mod search;

use std::{
    env,
    ffi::{CStr, CString, c_char, c_int, c_void},
    fmt, mem,
    path::{Path, PathBuf},
    ptr,
};

use libloading::Library;

use crate::{Capability, Unavailable, Version};

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../device/", $name)))),*] };
}

/// The translation unit, then all that it includes.
const SOURCES: [(&str, &str); 13] = sources![
    "kernels.cu",
    "attention.cu",
    "common.cuh",
    "delta.cu",
    "experts.cu",
    "head.cuh",
    "norm.cuh",
    "project.cu",
    "ptx.cuh",
    "ranking.cu",
    "rope.cu",
    "rowwise.cu",
    "weights.cuh"
];

type Status = c_int;
type Program = *mut c_void;
type Strings = *const *const c_char;
type Size = unsafe extern "C" fn(Program, *mut usize) -> Status;
type Read = unsafe extern "C" fn(Program, *mut u8) -> Status;

/// A loaded NVRTC.
pub struct Nvrtc {
    /// Where it was found. A bare name means on the loader's path.
    pub path: PathBuf,
    /// Its version.
    pub version: Version,
    architectures: Vec<c_int>,
    library: &'static Library,
}

impl Nvrtc {
    /// The first NVRTC that compiles for `capability`, and whose output a driver for CUDA `driver` loads.
    pub fn find(driver: Version, capability: Capability) -> Result<Self, Unavailable> {
        let named = search::overridden();
        let overridden = named.is_some();
        let searched = search::candidates(|name| env::var_os(name)).take_while(|_| !overridden);
        let mut first_problem = None;
        for path in named.into_iter().chain(searched) {
            let problem = match Self::load(&path) {
                Ok(nvrtc) if nvrtc.version.major < 12 => format!("NVRTC {nvrtc} is too old"),
                Ok(nvrtc) if nvrtc.version.major > driver.major => {
                    format!("NVRTC {nvrtc} is too new for a driver that supports CUDA {driver}")
                }
                Ok(nvrtc) if !nvrtc.architectures.contains(&(architecture(capability) as c_int)) => {
                    format!("NVRTC {nvrtc} does not know compute capability {capability}")
                }
                Ok(nvrtc) => return Ok(nvrtc),
                Err(_) if overridden || path.is_absolute() => format!("{} cannot be loaded as NVRTC", path.display()),
                Err(_) => continue,
            };
            first_problem.get_or_insert(problem);
        }
        let wheel = if driver.major == 12 { "nvidia-cuda-nvrtc-cu12" } else { "nvidia-cuda-nvrtc" };
        let remedy = match overridden {
            true => format!("set {} to a libnvrtc.so of CUDA {}, or unset it", search::OVERRIDE, driver.major.min(13)),
            false => format!("run `pip install --upgrade {wheel}`, or set {} to a libnvrtc.so", search::OVERRIDE),
        };
        Err(Unavailable::new(first_problem.unwrap_or("NVRTC, the CUDA compiler, was not found".to_owned()), remedy))
    }

    fn load(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the library is NVIDIA's or one that the user named, and these signatures are those of nvrtc.h.
        unsafe {
            // It registers handlers for the end of threads and of the process, so it is never unloaded.
            let library: &Library = Box::leak(Box::new(Library::new(path)?));
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status>("nvrtcVersion")?(
                &mut major, &mut minor,
            );
            let integers = |name: &str| library.get::<unsafe extern "C" fn(*mut c_int) -> Status>(name);
            integers("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count as usize];
            integers("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            let version = Version { major: major as u32, minor: minor as u32 };
            // NVRTC loads its other half by name, and the wheels of 13.0 do not tell the loader to look beside it.
            // A library that is already loaded matches the name. If this fails, compiling says what is missing.
            mem::forget(Library::new(path.with_file_name(format!("libnvrtc-builtins.so.{version}"))));
            Ok(Self { path: path.to_owned(), version, architectures, library })
        }
    }

    /// Compiles every kernel to a cubin.
    pub fn compile(&self, capability: Capability) -> Result<Vec<u8>, Unavailable> {
        let compiled = self.try_compile(capability).unwrap_or_else(|error| Err(error.to_string()));
        compiled.map_err(|log| {
            let line =
                log.lines().find(|line| line.contains("error")).or(log.lines().next()).unwrap_or("it gave no log");
            Unavailable::new(format!("NVRTC {self} did not compile the kernels: {line}"), "install NVRTC again")
        })
    }

    /// A hash of all that decides the cubin.
    pub(crate) fn build_id(&self, capability: Capability) -> blake3::Hash {
        blake3::hash(format!("{} {:?} {SOURCES:?}", self.version, options(capability)).as_bytes())
    }

    /// The cubin, or else the compiler's log.
    fn try_compile(&self, capability: Capability) -> Result<Result<Vec<u8>, String>, libloading::Error> {
        type Create =
            unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> Status;
        let c_string = |text: &str| CString::new(text).expect("sources and options hold no NUL");
        let pointers = |strings: &[CString]| strings.iter().map(|string| string.as_ptr()).collect::<Vec<_>>();
        let (names, texts) = (SOURCES.map(|(name, _)| c_string(name)), SOURCES.map(|(_, text)| c_string(text)));
        let options = options(capability).map(|option| c_string(&option));
        let (names, texts, options) = (pointers(&names), pointers(&texts), pointers(&options));
        // SAFETY: the signatures are those of nvrtc.h, the strings outlive the program, and NVRTC gives each size.
        unsafe {
            let library = self.library;
            let create = library.get::<Create>("nvrtcCreateProgram")?;
            let compile =
                library.get::<unsafe extern "C" fn(Program, c_int, Strings) -> Status>("nvrtcCompileProgram")?;
            let destroy = library.get::<unsafe extern "C" fn(*mut Program) -> Status>("nvrtcDestroyProgram")?;
            let cubin = (library.get::<Size>("nvrtcGetCUBINSize")?, library.get::<Read>("nvrtcGetCUBIN")?);
            let log = (library.get::<Size>("nvrtcGetProgramLogSize")?, library.get::<Read>("nvrtcGetProgramLog")?);
            let (mut program, headers) = (ptr::null_mut(), names.len() as c_int - 1);
            if create(&mut program, texts[0], names[0], headers, texts[1..].as_ptr(), names[1..].as_ptr()) != 0 {
                return Ok(Err("it is out of memory".to_owned()));
            }
            let read = |size: Size, read: Read| {
                let mut length = 0;
                size(program, &mut length);
                let mut bytes = vec![0; length];
                (length > 0 && read(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let succeeded = compile(program, options.len() as c_int, options.as_ptr()) == 0;
            let output = succeeded.then(|| read(*cubin.0, *cubin.1)).flatten().ok_or_else(|| {
                let log = read(*log.0, *log.1).unwrap_or_default();
                CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned()
            });
            destroy(&mut program);
            Ok(output)
        }
    }
}

impl fmt::Display for Nvrtc {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.version, self.path.display())
    }
}

/// The number in `sm_90`.
pub(crate) fn architecture(capability: Capability) -> u32 {
    10 * capability.major + capability.minor
}

fn options(capability: Capability) -> [String; 4] {
    [
        format!("--gpu-architecture=sm_{}", architecture(capability)),
        // The compiler fuses nothing, so one formula has the same bits in every kernel that uses it.
        "--fmad=false".into(),
        "--std=c++17".into(),
        // Without this, NVRTC 12.0 takes a generic lambda for host code.
        "--device-as-default-execution-space".into(),
    ]
}

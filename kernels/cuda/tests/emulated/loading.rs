//! Opening a GPU: the reasons for refusing one, the self-check, and what is kept on disk.

use std::fs;

use skipfill_cuda::{Gpu, doctor};
use skipfill_cuda_emulator::{HOPPER, INEXACT, TOO_OLD, TURING, calls, install, set_driver_version, set_visible_gpus};

fn refusal(ordinal: Option<usize>) -> String {
    install();
    Gpu::open(ordinal, None).err().expect("the GPU is refused").to_string()
}

#[test]
fn a_refusal_is_one_line_with_a_reason_and_a_remedy() {
    assert_eq!(refusal(Some(TOO_OLD)), "Emulated Volta has compute capability 7.0: use a GPU with 7.5 or later");
    assert_eq!(refusal(Some(5)), "there is no GPU 5: choose one from 0 to 4");
    let drivers = [
        (0, "stub was loaded in place of the NVIDIA driver: take its `stubs` folder out of LD_LIBRARY_PATH"),
        (11080, "the NVIDIA driver supports only CUDA 11.8: install NVIDIA's driver, 525 or later"),
        (12040, "too new for a driver that supports CUDA 12.4: run `pip install --upgrade nvidia-cuda-nvrtc-cu12`"),
    ];
    for (version, expected) in drivers {
        set_driver_version(version);
        let line = refusal(None);
        assert!(line.contains(expected) && !line.contains('\n'), "{line}");
    }
    set_visible_gpus(0);
    assert_eq!(refusal(None), "the NVIDIA driver sees no GPU: check `nvidia-smi` and CUDA_VISIBLE_DEVICES");
}

#[test]
fn a_gpu_that_fails_the_self_check_is_not_used_or_remembered() {
    install();
    let folder = tempfile::tempdir().unwrap();
    let problem = Gpu::open(Some(INEXACT), Some(folder.path())).err().unwrap();
    assert_eq!(problem.reason, "Emulated inexact failed its self-check: few rows and many rows give different bits");
    let files: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() == 1 && files[0].extension().unwrap() == "cubin", "{files:?}");
}

#[test]
fn the_first_use_is_checked_and_kept_and_damage_is_repaired() {
    install();
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("kernels");
    let launches_to_open = || {
        let before = calls().launches;
        assert_eq!(Gpu::open(None, Some(&folder)).unwrap().info().ordinal, HOPPER);
        calls().launches - before
    };
    assert!(launches_to_open() > 0);
    let files = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let cubin = files.into_iter().find(|path| path.extension().unwrap() == "cubin").unwrap();
    let whole = fs::read(&cubin).unwrap();
    for damaged in [&whole[..0], &whole[..whole.len() - 2], &vec![0; whole.len()]] {
        fs::write(&cubin, damaged).unwrap();
        assert_eq!(launches_to_open(), 0);
        assert_eq!(fs::read(&cubin).unwrap(), whole);
    }
}

#[test]
fn the_doctor_reports_every_gpu() {
    install();
    set_visible_gpus(3);
    let report = doctor(None);
    assert_eq!(report.working, [HOPPER, TURING]);
    let text = report.to_string();
    let expected = [
        "driver: supports CUDA 13.0\nGPU 0: Emulated Hopper, compute capability 9.0, 268.4 MB at 3.4 TB/s\n",
        "GPU 1 NVRTC: 13.0 (libnvrtc.so.13)\n",
        "GPU 1 self-check: passed, with numerics id cuda-2 sm_75 nvrtc-13.0\n",
        "GPU 2 is not usable: Emulated Volta has compute capability 7.0",
    ];
    assert!(expected.iter().all(|part| text.contains(part)), "{text}");
}

//! A control group that caps its processes' memory, as a container's limit does.

use std::{fs, path::PathBuf};

use sagamesh_tests::process::Process;

pub struct Cap(PathBuf);

impl Cap {
    /// `None` without the right to make one.
    pub fn new(bytes: u64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (parent, limit) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => (format!("/sys/fs/cgroup/memory{path}"), "memory.limit_in_bytes"),
            None => ("/sys/fs/cgroup".into(), "memory.max"),
        };
        let cap = Self(PathBuf::from(parent).join(format!("sagamesh-bench-{}", fastrand::u32(..))));
        fs::create_dir(&cap.0).and_then(|()| fs::write(cap.0.join(limit), bytes.to_string())).ok().map(|()| cap)
    }

    pub fn put(&self, process: &Process) {
        fs::write(self.0.join("cgroup.procs"), process.id().to_string()).unwrap();
    }
}

impl Drop for Cap {
    /// It can go only once its processes have.
    fn drop(&mut self) {
        for _ in (0..200).take_while(|_| fs::remove_dir(&self.0).is_err() && self.0.exists()) {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }
}

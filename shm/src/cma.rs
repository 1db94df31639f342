//! Cross-memory attach: the kernel copies from another process.

use std::io;

/// Fills `into` from `address` in the process.
///
/// # Safety
/// `into` is writable.
pub unsafe fn read(process: i32, address: u64, into: *mut [u8]) -> io::Result<()> {
    let mut done = 0;
    // One call moves at most 2 GiB.
    while done < into.len() {
        let iov_len = into.len() - done;
        let local = libc::iovec { iov_base: into.cast::<u8>().wrapping_add(done).cast(), iov_len };
        let remote = libc::iovec { iov_base: (address as usize + done) as *mut _, iov_len };
        // SAFETY: the kernel writes only `local`, which is within `into`, and checks `remote` itself.
        match unsafe { libc::process_vm_readv(process, &local, 1, &remote, 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved as usize,
        }
    }
    Ok(())
}

/// Reads one word from the process.
pub fn read_word(process: i32, address: u64) -> io::Result<u64> {
    let mut word = [0; 8];
    // SAFETY: the array is writable.
    unsafe { read(process, address, &raw mut word) }?;
    Ok(u64::from_ne_bytes(word))
}

//! The caller's out-of-band allgather.

use std::ffi::c_void;

use unisono::{Bootstrap, ContextRank, Error, Result};

use crate::abi::{self, OobColl, Status};

/// An allgather that the caller is carrying out.
pub struct Exchange {
    oob: OobColl,
    request: *mut c_void,
    _mine: Vec<u8>,
    all: Vec<u8>,
}

impl Exchange {
    /// # Safety
    /// The callbacks behave as ucc.h says, for as long as this lives.
    pub unsafe fn start(oob: OobColl, mine: &[u8]) -> Result<Self> {
        let (Some(allgather), Some(_), Some(_)) = (oob.allgather, oob.req_test, oob.req_free) else {
            return Err(crate::boundary::is_null("oob.allgather, oob.req_test or oob.req_free"));
        };
        if oob.oob_ep >= oob.n_oob_eps {
            return Err(Error::invalid(format_args!(
                "oob_ep {} is not below n_oob_eps {}",
                oob.oob_ep, oob.n_oob_eps
            )));
        }
        let (mut mine, mut request) = (mine.to_vec(), std::ptr::null_mut());
        let mut all = vec![0; mine.len() * oob.n_oob_eps as usize];
        // SAFETY: both buffers live on the heap until the request has ended.
        check(unsafe {
            allgather(
                mine.as_mut_ptr().cast(),
                all.as_mut_ptr().cast(),
                mine.len(),
                oob.coll_info,
                &mut request,
            )
        })?;
        Ok(Self { oob, request, _mine: mine, all })
    }

    /// Everyone's bytes, once they are here. It is not called again after that, or after an error.
    pub fn poll(&mut self) -> Result<Option<Vec<u8>>> {
        let (test, free) = self.oob.req_test.zip(self.oob.req_free).expect("start() saw both");
        // SAFETY: the request is the one that `allgather` gave, and is freed once.
        unsafe {
            let status = test(self.request);
            if status > abi::OK {
                return Ok(None);
            }
            free(self.request);
            check(status).map(|()| Some(std::mem::take(&mut self.all)))
        }
    }
}

fn check(status: Status) -> Result<()> {
    match status {
        abi::OK.. => Ok(()),
        _ => {
            Err(Error::system("exchange addresses", format_args!("the caller's allgather returned {status}")))
        }
    }
}

/// The caller's allgather as a [`Bootstrap`]. Without one, the job is this rank alone.
pub struct OutOfBand(Option<OobColl>);

impl OutOfBand {
    /// # Safety
    /// As for [`Exchange::start`].
    pub unsafe fn new(oob: Option<OobColl>) -> Self {
        Self(oob)
    }

    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }
}

impl Bootstrap for OutOfBand {
    fn rank(&self) -> ContextRank {
        ContextRank(self.0.map_or(0, |oob| oob.oob_ep))
    }

    fn size(&self) -> u32 {
        self.0.map_or(1, |oob| oob.n_oob_eps)
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<u8>> {
        let Some(oob) = self.0.filter(|oob| oob.n_oob_eps != 1) else { return Ok(mine.to_vec()) };
        // SAFETY: promised to `new`.
        let mut exchange = unsafe { Exchange::start(oob, mine) }?;
        loop {
            match exchange.poll()? {
                Some(all) => return Ok(all),
                None => std::thread::yield_now(),
            }
        }
    }
}

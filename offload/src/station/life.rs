//! A station's end: when it is dropped, or the process exits, what it was given still arrives.

use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::thread::JoinHandle;

use unisono_core::{Error, Result};

use super::agent::Post;

static OPEN: Mutex<Vec<Weak<Post>>> = Mutex::new(Vec::new());

pub struct Life {
    pub post: Arc<Post>,
    agent: Option<JoinHandle<()>>,
}

extern "C" fn at_exit() {
    let open = std::mem::take(&mut *OPEN.lock().unwrap_or_else(PoisonError::into_inner));
    open.iter().filter_map(Weak::upgrade).filter(|post| post.is_ours()).for_each(|post| post.lock().leave());
}

impl Life {
    pub fn new(post: Arc<Post>) -> Self {
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is a plain function that lives as long as this library.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(at_exit) });
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|post| post.strong_count() > 0);
        open.push(Arc::downgrade(&post));
        Self { post, agent: None }
    }

    pub fn start_agent(&mut self) -> Result<()> {
        if self.agent.is_none() {
            let post = Arc::clone(&self.post);
            let agent = unisono_memory::spawn_quietly("unisono-offload", move || post.run_agent());
            self.agent = Some(agent.map_err(|cause| Error::system("start the offloads' thread", cause))?);
        }
        Ok(())
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        if !self.post.is_ours() {
            return std::mem::forget((self.agent.take(), Arc::clone(&self.post)));
        }
        self.post.stop_agent();
        if let Some(agent) = self.agent.take() {
            agent.thread().unpark();
            agent.join().ok();
        }
        self.post.lock().leave();
    }
}

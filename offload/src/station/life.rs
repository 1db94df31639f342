//! A station's end: when it is dropped, or the process exits, what it was given still arrives.

use std::sync::Arc;
use std::thread::JoinHandle;

use unisono_core::{Error, Result};
use unisono_memory::Leavers;

use super::agent::Post;

static OPEN: Leavers<Post> = Leavers::new(at_exit);

pub struct Life {
    pub post: Arc<Post>,
    agent: Option<JoinHandle<()>>,
}

extern "C" fn at_exit() {
    OPEN.take(None).iter().for_each(|post| post.lock().leave());
}

impl Life {
    pub fn new(post: Arc<Post>) -> Self {
        OPEN.add(&post);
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
        OPEN.take(Some(&self.post)).iter().for_each(|post| post.lock().leave());
    }
}

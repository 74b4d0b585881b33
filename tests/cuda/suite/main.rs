//! The tests of CUDA arrays. With `TREEPACK_TEST_GPU=1` they run on the real driver, and those under
//! `stand_in` have to be left out with `--skip stand_in`.
#![cfg(target_os = "linux")]

mod arrays;
mod checkpoints;
mod choosing;
mod harness;
mod joined;
mod memory;
mod ordering;
mod restoring;
mod stand_in;
mod trees;

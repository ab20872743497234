//! Discovery on a made-up tree, with a stand-in for the kubelet.

mod finding;
mod kubelet;
mod reporting;
mod tree;

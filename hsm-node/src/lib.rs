//! What speaks to a node and its kubelet.

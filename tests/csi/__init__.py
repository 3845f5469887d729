"""The CSI driver, called as kubelet calls it. tests/kubernetes has a real kubelet."""

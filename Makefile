# Every target installs what it needs first. Python packages go into .venv. What is large, and only
# for test-real and bench (PyTorch, MinIO, the peers), goes into .tools. ARGS is passed on.

export PYTHON ?= python3
MINUTES ?= 15

VENV := .venv
LARGE_VENV := .tools/venv
PROGRAMS := $(CURDIR)/.tools/programs
OLD_LIBFUSE := $(CURDIR)/.tools/old-libfuse
SLURM := .tools/slurm
KUBERNETES := $(CURDIR)/.tools/kubernetes
ENVIRONMENTS := $(CURDIR)/.tools/environments
# For test-store. Only the command line sets these, so that no stray variable can pick a bucket.
BUCKET :=
ENDPOINT :=
# For test-guest: the name of a Debian kernel package, or its file. By default the distribution's own.
KERNEL ?=
GUEST_KERNEL := .tools/kernels/$(or $(notdir $(KERNEL)),default)
export PATH := $(PATH):$(PROGRAMS)/bin

# Packages are installed uncompiled, which is quicker. What gets imported is then compiled once.
unexport PYTHONDONTWRITEBYTECODE

# Tests mostly wait, so more processes than cores pay. With loadfile, a file's tests share its mounts.
PYTEST := -m pytest --numprocesses 4 --durations 10

.PHONY: help demo test test-slow test-real test-installs test-store test-guest test-slurm test-kubernetes lint soak bench clean fuse real-tools guest-tools

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' Makefile

demo: fuse $(VENV)/has-demo ## Mount and read a sample dataset (ARGS=--keep leaves it mounted)
	@$(VENV)/bin/s3mountfs demo $(ARGS)

test: fuse $(VENV)/has-dev ## Test real mounts on moto and on a server that injects faults
	@scripts/system-packages openssl compiler
	. $(VENV)/bin/activate && python $(PYTEST) --dist loadfile -m "not slow" $(ARGS)

test-slow: fuse $(VENV)/has-dev ## Test starts, crashes, long outages and the demo, which take real time
	. $(VENV)/bin/activate && python $(PYTEST) --dist worksteal -m slow $(ARGS)

test-real: real-tools ## Test PyTorch and other real loaders on MinIO, and the packaging (6 GB)
	. $(LARGE_VENV)/bin/activate && python $(PYTEST) --numprocesses 3 --dist loadfile tests/real $(ARGS)

test-installs: fuse $(VENV)/has-dev ## Test the wheel on conda's Pythons, and with the oldest dependencies
	@scripts/environments $(VENV)/bin/uv $(ENVIRONMENTS)
	ENVIRONMENTS=$(ENVIRONMENTS) $(VENV)/bin/python $(PYTEST) --numprocesses 3 tests/installs $(ARGS)

test-store: fuse $(VENV)/has-dev ## Test a store (BUCKET=s3://scratch ENDPOINT=...), or four servers on loopback
	@test -n "$(BUCKET)" || scripts/conda-programs $(PROGRAMS) minio:minio-server weed:seaweedfs garage:garage rclone:rclone
	STORE_BUCKET="$(BUCKET)" STORE_ENDPOINT="$(ENDPOINT)" $(VENV)/bin/python -m pytest --verbose --tb short --timeout 600 tests/store $(ARGS)

test-guest: guest-tools $(VENV)/has-dev ## Test as an ordinary user on Debian's kernel, in QEMU (KERNEL=...)
	GUEST_KERNEL=$(GUEST_KERNEL) $(VENV)/bin/python -m pytest --verbose --durations 10 tests/guest $(ARGS)

test-slurm: fuse $(LARGE_VENV)/has-dev $(LARGE_VENV)/has-loaders $(SLURM) ## Test configs/slurm.sbatch on a private cluster (as root)
	@test "$$(id -u)" = 0 || { echo "Slurm's daemons need root: sudo make test-slurm" >&2; exit 1; }
	@scripts/system-packages ip
	@scripts/conda-programs $(PROGRAMS) minio:minio-server
	. $(LARGE_VENV)/bin/activate && UNPACKED_SLURM=$(SLURM) unshare --net --pid --mount-proc --kill-child \
		sh -c 'ip link set lo up && python -m pytest --verbose --tb short tests/slurm "$$@"; exit' sh $(ARGS)

test-kubernetes: fuse $(LARGE_VENV)/has-dev $(LARGE_VENV)/has-loaders $(KUBERNETES)/bin/kubelet $(KUBERNETES)/debian ## Test the CSI driver on a private node (as root)
	@scripts/system-packages ip openssl
	@scripts/conda-programs $(PROGRAMS) minio:minio-server
	tests/kubernetes/cluster.sh $(KUBERNETES) $(LARGE_VENV)/bin/python -m pytest --verbose --tb short tests/kubernetes $(ARGS)

lint: $(VENV)/has-dev ## Check style, types and the order of imports between layers
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

soak: fuse $(VENV)/has-dev ## Mix reads, faults and damage for MINUTES=15
	$(VENV)/bin/python -m tests.soak --minutes $(MINUTES) $(ARGS)

bench: fuse $(LARGE_VENV)/has-bench ## Measure beside rclone, s3fs-fuse, s5cmd and others (ARGS=--help)
	@scripts/conda-programs $(PROGRAMS) rclone:rclone s3fs:s3fs-fuse s5cmd:s5cmd minio:minio-server
	$(LARGE_VENV)/bin/python -m benchmarks $(ARGS)

clean: ## Remove what the other targets installed in this folder
	rm -rf $(VENV) .tools build

fuse:
	@scripts/system-packages fuse

real-tools: fuse $(LARGE_VENV)/has-dev $(LARGE_VENV)/has-loaders $(OLD_LIBFUSE)/lib
	@scripts/system-packages rsync
	@scripts/conda-programs $(PROGRAMS) minio:minio-server

guest-tools:
	@scripts/system-packages fuse qemu busybox
	@test -d $(GUEST_KERNEL) || scripts/debian-kernel $(GUEST_KERNEL) $(KERNEL)

$(SLURM):
	@scripts/debian-packages $@ slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge

$(KUBERNETES)/debian:
	@scripts/debian-packages $@ containerd runc busybox-static

$(KUBERNETES)/bin/kubelet:
	@scripts/conda-programs $(KUBERNETES) $(foreach part,server node client,kubernetes-$(part):kubernetes-$(part)=1.34) own-etcd:etcd

$(OLD_LIBFUSE)/lib:
	@scripts/conda-programs $(OLD_LIBFUSE) old-libfuse:libfuse=3.10

$(VENV)/pyvenv.cfg $(LARGE_VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "s3mountfs needs Python 3.11 or later. Name one: make PYTHON=python3.12 ..." >&2; exit 1; }
	@scripts/system-packages venv
	$(PYTHON) -m venv $(@D)

# ENV/has-EXTRA records that the package is installed in ENV with that extra of setup.cfg.
define install
	@echo "Installing s3mountfs[$*] into $(@D)."
	@$(@D)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$*]'
	@touch $@
endef

$(VENV)/has-%: setup.cfg | $(VENV)/pyvenv.cfg
	$(install)

$(LARGE_VENV)/has-%: setup.cfg | $(LARGE_VENV)/pyvenv.cfg
	$(install)

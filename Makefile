PYTHON ?= python3
SIM_PYTHON ?= $(PYTHON)
ENV := .venv
ROS_WHEELS := requirements/ros.txt
VENV := $(CURDIR)/$(ENV)
BIN := $(ENV)/bin

# The ROS wheels in .venv must not meet a sourced ROS, nor another environment's start-up marker.
unexport PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH COLCON_PREFIX_PATH ROS_DISTRO RMW_IMPLEMENTATION
unexport _ROS_WHEELS_BOOTSTRAP_COMPLETE
ifdef ROS_DISTRO
unexport LD_LIBRARY_PATH
endif
PIP := $(BIN)/python -m pip install --quiet --constraint requirements/constraints.txt

.PHONY: setup demo test quick test-jazzy test-installs test-gpu gpu-check gpu-wheels speed soak lint sim closed-loop calibration-check sim-bundle demo-drive demo-monitor picture
.DELETE_ON_ERROR:

setup: $(ENV)/messages.done

demo: setup
	$(BIN)/bnn demo $(if $(value INPUT),"$$BNN_DEMO_INPUT") $(ARGS)
demo: export BNN_DEMO_INPUT := $(patsubst ~/%,$(HOME)/%,$(value INPUT))

test: setup $(ENV)/dev.done $(ENV)/stand-ins.done
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

quick:
	$(MAKE) test ARGS="-m 'not slow' $(ARGS)"

test-jazzy:
	$(MAKE) test ENV=.venv-jazzy ROS_WHEELS=requirements/jazzy.txt

# Needs micromamba and about 25 GB of disk.
test-installs: setup $(ENV)/dev.done
	$(BIN)/python -m pytest test/installs/readme_install.py $(ARGS)

# These two download nothing. Without .venv, they use the torch, Triton and transformers that $(PYTHON) already has.
GPU_PYTHON = PYTHONPATH=.gpu-site HF_HUB_OFFLINE=1 $(if $(wildcard $(ENV)/dev.done),$(BIN)/python,$(PYTHON))
GPU_SITE = $(if $(wildcard $(ENV)/dev.done),,$(if $(wildcard .gpu-wheels),.gpu-site))
GPU_DEVICE ?= cuda

test-gpu: $(GPU_SITE)
	BNN_REQUIRE_GPU=1 $(GPU_PYTHON) -m pytest test/runtime/test_cuda.py $(ARGS)

gpu-check: $(GPU_SITE)
	$(MAKE) test-gpu; tests=$$?; $(GPU_PYTHON) -m bnn_perception bench --random-weights --device $(GPU_DEVICE) && exit $$tests

# Run this where there is a network, and copy .gpu-wheels along with the checkout.
GPU_PYTHON_VERSION ?= 3.12
GPU_PLATFORM ?= manylinux2014_x86_64
gpu-wheels:
	rm -rf .gpu-wheels
	$(PYTHON) -m pip download --quiet --only-binary :all: --python-version $(GPU_PYTHON_VERSION) --platform $(GPU_PLATFORM) \
	    --dest .gpu-wheels --constraint requirements/runtime.txt natsort pydantic pytest ruamel.yaml tqdm typer

.gpu-site: .gpu-wheels
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target $@ .gpu-wheels/*.whl

speed: .venv-speed/done
	PYTHONPATH=. .venv-speed/bin/python benchmarks/speed.py $(ARGS)

soak: setup $(ENV)/dev.done
	$(BIN)/python benchmarks/soak.py $(ARGS)

lint: $(ENV)/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

sim: setup .venv-sim/done

closed-loop: sim
	$(BIN)/python -m sim.closed_loop.run $(ARGS)

calibration-check: sim
	rm -rf out/calibration
	$(BIN)/python -m sim.record out/calibration/ordinary --seeds 200 223 --plan highway:10
	$(BIN)/python -m sim.record out/calibration/unseen --seeds 300 311 --plan highway:8 dirt:4
	$(BIN)/bnn calibrate out/calibration/ordinary/* --frames 240 --out out/calibration/bundle
	$(BIN)/bnn evaluate config/suites/calibrated.yaml --data out/calibration --model out/calibration/bundle --out out/calibration/report

# The next four make what is shipped, under out/. Copy a result over the shipped one to replace it.
sim-bundle: sim
	rm -rf out/sim-drives out/sim-bundle
	$(BIN)/python -m sim.record out/sim-drives/train --seeds 1 32 --plan highway:6 --off-centre
	$(BIN)/python -m sim.record out/sim-drives/val --seeds 101 108 --plan highway:6 --off-centre
	$(BIN)/bnn train config/training/sim.yaml --data out/sim-drives --out out/sim-bundle

demo-drive: sim
	rm -rf out/demo-drive
	$(BIN)/python -m sim.record out/demo-drive --seeds 1000 1000 --plan highway:7 obstacle:3 dirt:8

demo-monitor: sim
	rm -rf out/demo-monitor
	$(BIN)/python -m sim.their_network out/demo-monitor
	$(BIN)/bnn adopt config/adoption/sim-monitor.yaml --data out/demo-monitor --out out/demo-monitor/bundle

picture: setup
	$(BIN)/bnn demo
	$(BIN)/python -m sim.picture out/demo out

$(ENV)/package.done: setup.py requirements/runtime.txt $(ROS_WHEELS) requirements/constraints.txt
	$(PYTHON) -m venv $(ENV)
	@echo "Installing torch and ROS 2 into $(ENV). This takes a few minutes, once."
	$(PIP) --editable . --requirement $(ROS_WHEELS)
	touch $@

# Messages go into .venv itself, beside the other message packages, so there is nothing to source.
BUILD_MESSAGES = PATH="$(VENV)/bin:$$PATH" AMENT_PREFIX_PATH="$(VENV)" CMAKE_PREFIX_PATH="$(VENV)" \
    $(BIN)/python -m colcon --log-base $(ENV)/colcon/log build --base-paths $(1) \
    --build-base $(ENV)/colcon/build --install-base $(ENV) --merge-install \
    --cmake-args -DBUILD_TESTING=OFF -DPython3_EXECUTABLE="$(VENV)/bin/python" --no-warn-unused-cli -Wno-dev --log-level=ERROR -DCMAKE_INSTALL_MESSAGE=NEVER -DCMAKE_RULE_MESSAGES=OFF

$(ENV)/messages.done: $(ENV)/package.done $(wildcard interfaces/bnn_msgs/*.* interfaces/bnn_msgs/msg/*)
	$(call BUILD_MESSAGES,interfaces)
	touch $@

$(ENV)/stand-ins.done: $(ENV)/messages.done $(wildcard test/stand_ins/stand_in_msgs/*.* test/stand_ins/stand_in_msgs/msg/*)
	$(call BUILD_MESSAGES,test/stand_ins)
	touch $@

$(ENV)/dev.done: $(ENV)/package.done requirements/dev.txt
	$(PIP) --requirement $(ROS_WHEELS) --requirement requirements/dev.txt
	$(PIP) --no-deps torch-uncertainty==0.13.0  # The tests load two of its metrics, which need only torchmetrics.
	touch $@

.venv-speed/done: requirements/benchmark.txt requirements/runtime.txt
	$(PYTHON) -m venv .venv-speed
	.venv-speed/bin/python -m pip install --quiet --requirement requirements/benchmark.txt
	.venv-speed/bin/python -m pip install --quiet --no-deps baal==2.1.0
	touch $@

# 0.3.0.1 is the newest MetaDrive whose wheel holds its assets. It needs Python 3.11 or older.
.venv-sim/done: sim/requirements.txt
	$(SIM_PYTHON) -c 'import sys; sys.exit(sys.version_info >= (3, 12) and "MetaDrive needs SIM_PYTHON=python3.11 or older.")'
	$(SIM_PYTHON) -m venv .venv-sim
	.venv-sim/bin/python -m pip install --quiet --requirement sim/requirements.txt
	.venv-sim/bin/python -m pip install --quiet --no-deps metadrive-simulator==0.3.0.1
	touch $@

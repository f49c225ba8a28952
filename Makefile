PYTHON ?= python3

.PHONY: demo test lint gpu-check qemu-check demo-model

demo: .venv-demo/installed
	.venv-demo/bin/edgepest demo

# Two workers take the files in turn. OpenMP's idle threads would otherwise spin on the other's core.
test: .venv/installed
	OMP_WAIT_POLICY=PASSIVE .venv/bin/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

gpu-check: .venv/installed
	.venv/bin/edgepest gpu-check
	.venv/bin/pytest -m gpu

# Optional: MODEL=DIR IMAGES=DIR
qemu-check: .venv-demo/installed
	.venv-demo/bin/python tests/qemu_check.py $(if $(MODEL),--model "$(MODEL)") $(if $(IMAGES),--images "$(IMAGES)")

demo-model: .venv/installed
	.venv/bin/edgepest train-demo edgepest/demo_model

# The demo has an environment of its own, so that trying it does not download torch.
.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet -e .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --no-compile -e '.[dev]'
	touch $@

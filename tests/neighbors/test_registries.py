"""The registries of transforms, metrics and kernels, which study files are validated against."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array

from hpo.neighbors.kernels import KERNELS, compute_weights
from hpo.neighbors.transforms import TRANSFORMS, get_count_transform, transform_sparse_counts
from tests import reference


def test_registries_do_not_import_numba():
    script = (
        "import sys; from hpo.neighbors import distances, kernels, transforms; "
        "print('numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("name", [name for name, spec in TRANSFORMS.items() if spec.on_counts])
def test_dense_and_sparse_count_transforms_match_reference(name):
    counts = reference.simulate_counts(np.random.default_rng(0), 50, 8)
    transformed = get_count_transform(name)(counts)
    np.testing.assert_allclose(transformed, reference.transform_counts(name, counts))
    assert not transformed[counts == 0].any()
    sparse_values = transform_sparse_counts(name, csr_array(counts))
    np.testing.assert_array_equal(sparse_values, transformed[counts != 0])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernel_weights_are_in_the_unit_interval_and_zero_for_padding(kernel, dtype):
    distances = np.array([[0.2, 0.1, 0.4, np.inf]])
    weights = compute_weights(distances, kernel, 0.5, None, dtype).values
    assert weights.dtype == dtype
    assert ((weights[0, :3] > 0) & (weights[0, :3] <= 1)).all()
    assert weights[0, 3] == 0

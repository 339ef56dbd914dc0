"""The rules of JAX's primitives, by family. Importing a module adds its rules to the table."""

from refluent._jax.rules import bits as bits
from refluent._jax.rules import control_flow as control_flow
from refluent._jax.rules import definitions as definitions
from refluent._jax.rules import elementwise as elementwise
from refluent._jax.rules import equinox as equinox
from refluent._jax.rules import indexing as indexing
from refluent._jax.rules import matrices as matrices
from refluent._jax.rules import products as products
from refluent._jax.rules import random as random
from refluent._jax.rules import reductions as reductions
from refluent._jax.rules import reflections as reflections
from refluent._jax.rules import shapes as shapes
from refluent._jax.rules import windows as windows

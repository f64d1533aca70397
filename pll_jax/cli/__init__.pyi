from .experiment import run_experiment as run_experiment, selected_by as selected_by
from .own_methods import stand_in as stand_in, stand_ins as stand_ins
from .script import define_flags as define_flags, run_script as run_script
from .script_flags import (
    cells as cells,
    seeds as seeds,
    settings as settings,
    settings_for as settings_for,
    sweep as sweep,
)

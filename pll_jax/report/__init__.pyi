from .comparison import write_comparison as write_comparison
from .factors import plot_factors as plot_factors
from .history import write_history as write_history
from .label_noise import plot_label_noise as plot_label_noise
from .latents import plot_interventions as plot_interventions, plot_latent_tsne as plot_latent_tsne

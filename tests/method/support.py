from dataclasses import replace

from simnet_dist.run.commands import stage_named


def configured(context, **settings):
    """The context with other settings, and with the parameters that follow from them."""
    config = context.config.model_copy(update=settings)
    parameters = context.parameters | stage_named(context.stage).parameters(config, {})
    return replace(context, config=config, planned={context.stage: parameters})

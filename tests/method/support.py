from dataclasses import replace


def configured(context, **settings):
    return replace(context, config=context.config.model_copy(update=settings))

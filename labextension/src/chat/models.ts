import type { Providers } from './api';

/** The models that are ready to use, and the `current` one in any case. */
export function listModels({ providers }: Providers, current: string) {
  const models = providers
    .filter(provider => provider.ready)
    .flatMap(({ name, label, models, default_model }) =>
      (models.length || !default_model ? models : [{ id: default_model, display_name: '' }]).map(model => ({
        id: `${name}/${model.id}`,
        name: model.display_name || model.id,
        provider: label,
      })),
    );
  if (!current || models.some(model => model.id === current)) return models;
  const [provider, ...name] = current.split('/');
  return [{ id: current, name: name.join('/') || current, provider }, ...models];
}

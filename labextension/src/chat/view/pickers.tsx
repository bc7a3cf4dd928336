import {
  mdiCancel,
  mdiCheck,
  mdiLockOutline,
  mdiMenuDown,
  mdiPlus,
  mdiRestore,
  mdiWrenchOutline,
} from '@mdi/js';
import type { ComponentChildren } from 'preact';
import { useEffect, useLayoutEffect, useRef, useState } from 'preact/hooks';
import type { Catalogue } from '../api';
import { modelOf, scopeOf, type State } from '../conversation';
import { listModels } from '../models';
import { onKeys } from '../keys';
import { Icon } from './controls';
import { useConversation } from './hooks';

const MODELS_LISTED = 100;

interface PickerProps {
  name: string;
  value?: string;
  icon?: string;
  children(close: () => void): ComponentChildren;
}

export function Picker({ name, value, icon, children }: PickerProps) {
  const [open, setOpen] = useState(false);
  const button = useRef<HTMLButtonElement>(null!);
  const menu = useRef<HTMLDivElement>(null);
  const label = value === undefined ? name : `${name}: ${value}`;
  const items = () => [...menu.current!.querySelectorAll<HTMLElement>('input, button')];

  function close() {
    setOpen(false);
    button.current.focus();
  }
  const move = (step: number) => () => {
    const all = items();
    all.at((all.findIndex(item => item.matches(':focus')) + step) % all.length)?.focus();
  };
  useLayoutEffect(() => {
    if (open) (menu.current!.querySelector<HTMLElement>('input, [aria-checked=true]') ?? items()[0])?.focus();
  }, [open]);

  return (
    <div
      class="agent-picker"
      data-name={name}
      onFocusOut={event => event.currentTarget.contains(event.relatedTarget as Node) || setOpen(false)}
      onKeyDown={onKeys(open ? { Escape: close, ArrowDown: move(1), ArrowUp: move(-1) } : {})}
    >
      <button
        ref={button}
        class="agent-quiet"
        title={label}
        aria-label={label}
        aria-haspopup="dialog"
        aria-expanded={open}
        onClick={() => setOpen(!open)}
      >
        {icon && <Icon path={icon} />}
        {value && <span>{value}</span>}
        {!icon && <Icon path={mdiMenuDown} />}
      </button>
      {open && (
        <div ref={menu} class="agent-popup" role="dialog" aria-label={name} tabIndex={-1}>
          {children(close)}
        </div>
      )}
    </div>
  );
}

interface OptionProps {
  name: string;
  description?: string;
  role?: 'menuitem' | 'menuitemradio' | 'menuitemcheckbox';
  checked?: boolean;
  icon?: string;
  /** Absent where it can't be picked. */
  onClick?(): void;
}

export function Option({ name, description, role = 'menuitem', checked, icon, onClick }: OptionProps) {
  return (
    <button
      class="agent-option"
      role={role}
      aria-checked={checked}
      aria-disabled={!onClick}
      title={description}
      onClick={onClick}
    >
      <Icon path={icon ?? (checked ? mdiCheck : '')} />
      <span>{name}</span>
      {description && <small>{description}</small>}
    </button>
  );
}

const LOCKED = 'Locked by your administrator';

interface ModelMenuProps {
  models: ReturnType<typeof listModels>;
  current: string;
  locks: Catalogue['locks'];
  onPick(model: string): void;
  onSetUp(): void;
}

function ModelMenu({ models, current, locks, onPick, onSetUp }: ModelMenuProps) {
  const conversation = useConversation();
  useEffect(() => void conversation.loadCatalogues(), []);
  const [filter, setFilter] = useState('');
  const found = models.filter(({ id, name }) => `${id} ${name}`.toLowerCase().includes(filter.toLowerCase()));
  if (/.\/./.test(filter) && !found.some(({ id }) => id === filter)) {
    found.push({ id: filter, name: filter, provider: 'Use as typed' });
  }
  return (
    <>
      <input
        class="agent-field"
        aria-label="Find a model"
        placeholder="Find, or type provider/model"
        value={filter}
        onInput={event => setFilter(event.currentTarget.value.trim())}
        onKeyDown={onKeys({ Enter: () => filter && found.length && onPick(found[0].id) })}
      />
      <div role="menu">
        {found.slice(0, MODELS_LISTED).map(({ id, name, provider }) => (
          <Option
            key={id}
            role="menuitemradio"
            name={name}
            description={provider}
            checked={id === current}
            onClick={() => onPick(id)}
          />
        ))}
        <hr />
        {(locks.allowed_models || locks.model) && (
          <Option name="Other models" description={LOCKED} icon={mdiLockOutline} />
        )}
        {locks.providers ? (
          <Option name="Add a provider…" description={LOCKED} icon={mdiLockOutline} />
        ) : (
          <Option name="Add a provider…" icon={mdiPlus} onClick={onSetUp} />
        )}
      </div>
    </>
  );
}

function ToolPickers({ catalogue, state }: { catalogue: Catalogue; state: State }) {
  const { settings, workplace } = state;
  const allowed = (name: string) => workplace?.tools?.includes(name) ?? true;
  const conversation = useConversation();
  const scope = scopeOf(state);
  const tools = settings.tools ?? catalogue.scopes.find(({ name }) => name === scope)?.tools ?? [];
  const toggle = (name: string) =>
    conversation.choose({
      tools: tools.includes(name) ? tools.filter(tool => tool !== name) : [...tools, name],
    });
  return (
    <>
      <Picker name="Scope" value={scope}>
        {close => (
          <div role="menu">
            {catalogue.scopes.map(({ name, description, locked }) => (
              <Option
                role="menuitemradio"
                name={name}
                description={locked ? LOCKED : description}
                checked={name === scope}
                icon={locked ? mdiLockOutline : undefined}
                onClick={
                  locked
                    ? undefined
                    : () => (close(), name === scope || conversation.choose({ scope: name, tools: null }))
                }
              />
            ))}
          </div>
        )}
      </Picker>
      <Picker name="Tools" value={String(tools.filter(allowed).length)} icon={mdiWrenchOutline}>
        {() => (
          <div role="menu">
            {catalogue.tools
              .toSorted((a, b) => +allowed(b.name) - +allowed(a.name))
              .map(({ name, description }) => (
                <Option
                  role="menuitemcheckbox"
                  name={name}
                  {...(allowed(name)
                    ? { description, checked: tools.includes(name), onClick: () => toggle(name) }
                    : { description: 'Not allowed in this workspace', checked: false, icon: mdiCancel })}
                />
              ))}
            {catalogue.locks['tools.enabled'] && (
              <Option name="Other tools" description={LOCKED} icon={mdiLockOutline} />
            )}
            <hr />
            <Option
              name="Use the scope's tools"
              icon={mdiRestore}
              onClick={() => conversation.choose({ tools: null })}
            />
          </div>
        )}
      </Picker>
    </>
  );
}

export function Pickers({ state, onSetUp }: { state: State; onSetUp(): void }) {
  const conversation = useConversation();
  const { providers, catalogue } = state;
  const current = modelOf(state);
  const models = providers ? listModels(providers, current) : [];
  return (
    <div class="agent-pickers">
      {providers && (
        <Picker name="Model" value={models.find(({ id }) => id === current)?.name ?? 'No model'}>
          {close => (
            <ModelMenu
              models={models}
              current={current}
              locks={catalogue?.locks ?? {}}
              onPick={model => (close(), conversation.choose({ model }))}
              onSetUp={() => (close(), onSetUp())}
            />
          )}
        </Picker>
      )}
      {catalogue && <ToolPickers catalogue={catalogue} state={state} />}
    </div>
  );
}

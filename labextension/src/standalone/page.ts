/** The chat as a page of its own, at `{base_url}agent/`. */

import css from '../../style/standalone.css';
import { mount } from '../chat';
import { Client } from '../chat/client';
import { loadFrom } from '../chat/host';
import { rest } from '../chat/rest';
import { adopt } from './adopt';

const baseUrl = new URL('..', location.href).href;
adopt(css);
mount(
  document.querySelector('main')!,
  {
    client: new Client(rest(baseUrl)),
    load: loadFrom(baseUrl),
    place: () => ({}),
    // This also takes a login token out of the address.
    remember: id => history.replaceState(null, '', `${location.pathname}${id ? `#${id}` : ''}`),
  },
  /^#(\w+)$/.exec(location.hash)?.[1] ?? null,
).focus();

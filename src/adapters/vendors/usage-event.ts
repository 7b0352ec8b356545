import { withBody } from '../fetch/watch-body.js';

/** An event that tells only the usage is far shorter, so a longer one is passed on before it has ended. */
const MAX_HELD_LENGTH = 65_536;

/** Takes out the event that tells only the usage, since a caller that did not ask for it expects a choice in each. */
export function withoutUsageEvent(response: Response, onChunk: (chunk: Uint8Array) => void): Response {
  const [decoder, encoder] = [new TextDecoder(), new TextEncoder()];
  const isUsage = (event: string): boolean => /"choices":\s*\[\s*\]/.test(event) && /"usage":\s*\{/.test(event);
  let held = '';
  const filter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller): void {
      onChunk(chunk);
      const events = (held + decoder.decode(chunk, { stream: true })).split(/(?<=\n\r?\n)/);
      const last = events[events.length - 1];
      held = /\n\r?\n$/.test(last) || last.length > MAX_HELD_LENGTH ? '' : (events.pop() as string);
      controller.enqueue(encoder.encode(events.filter((event) => !isUsage(event)).join('')));
    },
    flush: (controller): void => controller.enqueue(encoder.encode(isUsage(held) ? '' : held)),
  });
  return withBody(response, (response.body as ReadableStream<Uint8Array>).pipeThrough(filter));
}

import type { Image } from './api';

/** A copy whose longer side has at most that many pixels. */
export function shrunk(picture: ImageBitmap | HTMLImageElement, pixels: number, background = 'transparent') {
  const scale = Math.min(1, pixels / Math.max(picture.width, picture.height));
  const [width, height] = [picture.width, picture.height].map(side => Math.ceil(side * scale));
  const canvas = Object.assign(document.createElement('canvas'), { width, height });
  const context = canvas.getContext('2d')!;
  context.fillStyle = background;
  context.fillRect(0, 0, width, height);
  context.drawImage(picture, 0, 0, width, height);
  return (media_type = 'image/png'): Image => ({
    media_type,
    data: canvas.toDataURL(media_type, 0.7).split(',')[1],
  });
}

export const urlOf = ({ media_type, data }: Image) => `data:${media_type};base64,${data}`;

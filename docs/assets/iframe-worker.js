// A browser starts no worker for a page that is opened from a folder, and search needs one.
// So there the worker's script runs in a hidden frame. Zensical knows this file by its name.
if (location.protocol === "file:") {
  window.Worker = class {
    constructor(url) {
      const frame = Object.assign(document.createElement("iframe"), { hidden: true });
      document.body.append(frame);
      this.scope = frame.contentWindow;
      this.scope.postMessage = (data) => this.onmessage?.({ data: structuredClone(data) });
      this.terminate = () => frame.remove();
      const script = Object.assign(document.createElement("script"), { src: url });
      this.loaded = new Promise((resolve) => (script.onload = resolve));
      this.scope.document.head.append(script);
    }

    async postMessage(data) {
      const copy = structuredClone(data); // The script changes what it is sent.
      await this.loaded;
      this.scope.dispatchEvent(new MessageEvent("message", { data: copy }));
    }
  };
}

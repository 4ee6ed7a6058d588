const enlarged = document.querySelector("dialog");
for (const picture of document.querySelectorAll(".pictures img")) {
  const enlarge = () => {
    enlarged.replaceChildren(Object.assign(new Image(), {src: picture.src, alt: picture.alt}));
    enlarged.showModal();
  };
  picture.addEventListener("click", enlarge);
  picture.addEventListener("keyup", event => event.key === "Enter" && enlarge());
}
enlarged.addEventListener("click", () => enlarged.close());

addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  closed.forEach(details => { details.open = true; });
  addEventListener("afterprint", () => closed.forEach(details => { details.open = false; }), {once: true});
});

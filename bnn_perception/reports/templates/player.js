const players = [...document.querySelectorAll(".player")].map((player, number, all) => {
  const figures = [...player.querySelectorAll("figure")];
  const times = figures.map(figure => Number(figure.dataset.time));
  const [slider, box] = player.querySelectorAll("input"), [button, back, forward] = player.querySelectorAll("button");
  const timeline = player.querySelector(".timeline"), video = player.querySelector("video");
  const start = Number(player.dataset.start), span = Number(player.dataset.end) - start;
  let chosen = figures.findIndex(figure => !figure.hidden), playing = null;
  const axis = () => axes[matchMedia(narrow).matches ? "narrow" : "wide"];
  const mark = () => {
    const [left, right] = axis();
    slider.value = chosen;
    box.value = Number(times[chosen].toFixed(3));
    timeline.querySelector(".cursor").style.left = `${100 * (left + (right - left) * (times[chosen] - start) / span)}%`;
  };
  // A caption changes only together with its pictures, which are cut from the video once that has got there.
  const reveal = () => {
    figures.forEach((figure, index) => { figure.hidden = index !== chosen; });
    for (const picture of player.querySelectorAll("[data-panel]")) {
      picture.style.visibility = figures[chosen].dataset.video ? "" : "hidden";
    }
  };
  video?.addEventListener("seeked", () => {
    if (video.seeking) return;
    for (const picture of player.querySelectorAll("[data-panel]")) {
      const [top, width, height] = JSON.parse(picture.dataset.panel);
      const canvas = Object.assign(document.createElement("canvas"), {width, height});
      canvas.getContext("2d").drawImage(video, 0, -top);
      picture.src = canvas.toDataURL("image/jpeg", 0.95);
    }
    reveal();
  });
  video?.addEventListener("error", () => { player.querySelector("[data-no-video]").hidden = false; });
  const show = index => {
    chosen = Math.max(0, Math.min(index, figures.length - 1));
    mark();
    if (figures[chosen].dataset.video) video.currentTime = Number(figures[chosen].dataset.video);
    else reveal();
  };
  const stopAt = index => {
    clearTimeout(playing);
    playing = null;
    button.textContent = "Play";
    show(index);
    history.replaceState(null, "", `#${all.length > 1 ? `input=${number + 1}&` : ""}t=${box.value}`);
  };
  const jump = time => {
    const gaps = times.map(other => Math.abs(other - time));
    stopAt(Number.isFinite(time) ? gaps.indexOf(Math.min(...gaps)) : chosen);
  };
  const play = () => {
    if (chosen === figures.length - 1) return stopAt(chosen);
    playing = setTimeout(() => {
      if (!video?.seeking) show(chosen + 1);
      play();
    }, 1000 * Math.min(0.25, times[chosen + 1] - times[chosen]));
  };
  const step = by => stopAt(chosen + by);
  button.addEventListener("click", () => {
    if (playing !== null) return stopAt(chosen);
    if (chosen === figures.length - 1) show(0);
    button.textContent = "Pause";
    play();
  });
  back.addEventListener("click", () => step(-1));
  forward.addEventListener("click", () => step(1));
  slider.addEventListener("input", () => stopAt(slider.valueAsNumber));
  box.addEventListener("change", () => jump(box.valueAsNumber));
  timeline.addEventListener("click", event => {
    const edges = timeline.getBoundingClientRect(), [left, right] = axis();
    jump(start + span * ((event.clientX - edges.left) / edges.width - left) / (right - left));
  });
  // After Back, a browser may restore the slider without saying so.
  addEventListener("pageshow", () => setTimeout(mark));
  addEventListener("resize", mark);
  mark();
  return {player, jump, step};
});

const followAddress = () => {
  const address = new URLSearchParams(location.hash.slice(1)), named = players[Number(address.get("input") ?? 1) - 1];
  if (!named || !address.has("t")) return;
  named.player.closest("details")?.setAttribute("open", "");
  named.jump(Number(address.get("t")));
  named.player.querySelector(".controls").scrollIntoView({block: "nearest"});
};
addEventListener("hashchange", followAddress);
followAddress();

addEventListener("keydown", event => {
  const by = {ArrowLeft: -1, ArrowRight: 1}[event.key];
  if (!by || event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input") || enlarged.open) return;
  const inSight = ({player}) => {
    const {top, bottom} = player.getBoundingClientRect();
    return player.checkVisibility() && bottom > 0 && top < innerHeight;
  };
  (players.find(({player}) => player.contains(event.target)) ?? players.find(inSight))?.step(by);
});

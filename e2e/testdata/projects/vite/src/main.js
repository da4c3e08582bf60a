import "greeting";
import { word } from "./word.js";

document.body.textContent = word;
